package pg

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// statement reads rows with one SQL text.
type statement[K comparable, Row any] struct {
	reader     *reader[K, Row]
	sql        string
	arrays     arrays[K]
	positional bool // rows name their key by its position
}

func newStatement[K comparable, Row any](db *pgxpool.Pool, sql string, positional bool, options []Option) *reader[K, Row] {
	r := newReader[K, Row](db, options)
	r.require(strings.TrimSpace(sql) != "", "the SQL is empty")
	text := lex(sql)
	r.require(!text.comparesWithArray(), "$1 is an array of keys; write = any($1)")
	r.require(!text.limitsAllRows(), errLimit.Error())
	if r.invalid == nil && r.tenancy.bind && text.isQuery() {
		n := len(r.plan.Parts()) + 1
		r.require(text.some(func(i int) bool { return text[i].parameter() == n }),
			fmt.Sprintf("BindPartition passes the name from loaders.PartitionBy as $%d, which the SQL never uses; compare the tenant's column with it", n))
	}
	r.require(reflect.TypeFor[Row]().Kind() == reflect.Struct, fmt.Sprintf("rows scan into structs, and %v is none", reflect.TypeFor[Row]()))
	if r.invalid == nil {
		r.fingerprint = fmt.Sprintf("%q %t %t %q", sql, positional, r.tenancy.bind, r.tenancy.settings)
		if r.tenancy.schema {
			r.fingerprint += fmt.Sprintf(" %q", r.tenancy.prefix)
		}
		r.scans, r.inspection.sql = true, sql
		noteCasts(r.plan, text)
		r.spare = spareColumns[Row](text)
		r.read = (&statement[K, Row]{r, sql, newArrays(r.plan), positional}).run
	}
	return r
}

func (s *statement[K, Row]) run(ctx context.Context, keys []K, partition string) (found result[K, Row], err error) {
	args, err := s.arrays.of(keys)
	if err != nil {
		return found, err
	}
	if s.reader.tenancy.bind {
		args = append(args, partition)
	}
	err = s.send(ctx, partition, args, func(rows pgx.Rows) (err error) {
		found, err = s.scan(rows, keys, crossingOf[K](ctx))
		return err
	})
	return found, err
}

// send runs the statement in the caller's transaction, on a replica, or else on the pool.
func (s *statement[K, Row]) send(ctx context.Context, partition string, args []any, scan func(pgx.Rows) error) error {
	mayCache, sql := s.reader.mayCache(ctx), attemptOf(ctx).text(s.sql)
	if lease := attemptOf(ctx).lease; lease != nil {
		return s.sendToReplica(ctx, lease, sql, partition, args, scan)
	}
	query := func(ctx context.Context, conn *pgx.Conn, settings []string) error {
		return s.reader.tenancy.inSchema(ctx, conn, partition, func(ctx context.Context) error {
			return s.query(ctx, conn, sql, mayCache, settings, partition, args, scan)
		})
	}
	inTx, err := inTransaction(ctx, s.reader.db, s.reader.tenancy, partition, func(ctx context.Context, tx pgx.Tx) error {
		return query(ctx, tx.Conn(), nil)
	})
	if inTx {
		return err
	}
	conn, err := s.reader.db.Acquire(ctx)
	if err != nil {
		return err
	}
	defer release(ctx, conn)
	return query(ctx, conn.Conn(), s.reader.tenancy.settings)
}

// query puts the partition in settings, and runs the statement between its checks.
func (s *statement[K, Row]) query(ctx context.Context, conn *pgx.Conn, sql string, mayCache bool, settings []string, partition string, args []any, scan func(pgx.Rows) error) error {
	v, err := s.admit(ctx, itself(conn), sql, partition, mayCache)
	if err != nil {
		return err
	}
	server := serverOf(conn)
	if mayCache {
		if err := server.meet(ctx, conn); err != nil {
			return err
		}
	}
	attemptOf(ctx).sends(1, server)
	probe := mayCache && !server.primary.Load()
	if !probe && len(settings) == 0 && v.protection == nil {
		rows, err := conn.Query(ctx, sql, args...)
		if err != nil {
			return err
		}
		return scan(rows)
	}

	// A batch is one round trip and one implicit transaction.
	var batch pgx.Batch
	if probe {
		batch.Queue(probeSQL).QueryRow(server.probed)
	}
	queueRead(&batch, v, sql, settings, partition, args, scan)
	return conn.SendBatch(ctx, &batch).Close()
}

// queueRead adds a statement to a batch, between its settings and its check.
func queueRead(batch *pgx.Batch, v *verdict, sql string, settings []string, partition string, args []any, scan func(pgx.Rows) error) {
	queueSettings(batch, settings, partition)
	batch.Queue(sql, args...).Query(scan)
	if v.protection != nil {
		batch.Queue(v.protection.stampSQL).QueryRow(v.protection.confirm)
	}
}

// admit keeps only a good verdict, so that a mended database needs no restart.
func (s *statement[K, Row]) admit(ctx context.Context, alone lender, sql, partition string, shared bool) (v *verdict, err error) {
	if v := s.reader.verdicts.get(sql); v != nil && (v.shared || !shared) {
		return v, nil
	}
	if err := alone(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		v, err = s.reader.tenancy.judge(ctx, conn, sql, partition, shared)
		return err
	}); err != nil {
		return nil, err
	}
	for part := range s.reader.plan.Parts() {
		if refusal := v.mixes[part+1]; refusal != nil {
			return nil, refusal
		}
	}
	if v.protection != nil {
		if err := s.reader.tenancy.exposed([]*protection{v.protection}); err != nil {
			return nil, err
		}
	}
	s.reader.verdicts.put(sql, v)
	return v, nil
}

// scan gives each row an allocation of its own, so that a cached row does not
// keep the rest of its batch alive.
func (s *statement[K, Row]) scan(rows pgx.Rows, keys []K, crossing *crossing[K]) (found result[K, Row], err error) {
	defer rows.Close()
	var row *scanner[Row]
	for rows.Next() {
		if row == nil {
			if row, err = newScanner[Row](rows, s.positional, s.reader.spare); err != nil {
				return found, err
			}
			found.rows = make([]*Row, 0, len(keys))
		}
		unread, cause := row.scan(rows.RawValues())
		if s.positional && (row.position < 1 || row.position > int64(len(keys))) {
			return found, fmt.Errorf("a row's ordinality is no position among the %d keys; select it from unnest(...) with ordinality", len(keys))
		}
		switch {
		case cause == nil && crossing != nil && crossing.drops(s.reader.keyOf(row.scratch)):
		case cause == nil:
			found.rows = append(found.rows, new(*row.scratch))
			if s.positional {
				found.keys = append(found.keys, keys[row.position-1])
			}
		case s.positional:
			found.broken = append(found.broken, brokenRow[K]{keys[row.position-1], true, cause})
		default:
			key, known := keyDespite(unread, row.scratch, s.reader.keyOf, s.reader.plan)
			if !known || crossing == nil || !crossing.drops(key) {
				found.broken = append(found.broken, brokenRow[K]{key, known, cause})
			}
		}
	}
	return found, rows.Err()
}
