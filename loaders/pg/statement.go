package pg

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// statement reads rows with one SQL text.
type statement[K comparable, Row any] struct {
	*reader[K, Row]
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
		r.scans = true
		r.read = (&statement[K, Row]{r, sql, newArrays(r.plan), positional}).run
	}
	return r
}

func (s *statement[K, Row]) run(ctx context.Context, keys []K, partition string) (found result[K, Row], err error) {
	args, err := s.arrays.of(keys)
	if err != nil {
		return found, err
	}
	if s.tenancy.bind {
		args = append(args, partition)
	}
	scan := func(rows pgx.Rows) (err error) {
		found, err = s.scan(rows, keys)
		return err
	}
	mayCache := s.mayCache(ctx)
	inTx, err := inTransaction(ctx, s.db, s.tenancy, partition, func(ctx context.Context, tx pgx.Tx) error {
		return s.query(ctx, tx.Conn(), mayCache, nil, partition, args, scan)
	})
	if inTx {
		return found, err
	}
	conn, err := s.db.Acquire(ctx)
	if err != nil {
		return found, err
	}
	defer release(ctx, conn)
	err = s.query(ctx, conn.Conn(), mayCache, s.tenancy.settings, partition, args, scan)
	return found, err
}

// query puts the partition in settings, and runs the statement between its checks.
func (s *statement[K, Row]) query(ctx context.Context, conn *pgx.Conn, mayCache bool, settings []string, partition string, args []any, scan func(pgx.Rows) error) error {
	v, err := s.admit(ctx, conn, partition)
	if err != nil {
		return err
	}
	server := serverOf(conn)
	probe := mayCache && !server.primary.Load()
	if !probe && len(settings) == 0 && v.protection == nil {
		rows, err := conn.Query(ctx, s.sql, args...)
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
	for _, setting := range settings {
		batch.Queue(setLocal, setting, partition)
	}
	batch.Queue(s.sql, args...).Query(scan)
	if v.protection != nil {
		batch.Queue(v.protection.stampSQL).QueryRow(v.protection.confirm)
	}
	return conn.SendBatch(ctx, &batch).Close()
}

// admit keeps only a good verdict, so that a mended database needs no restart.
func (s *statement[K, Row]) admit(ctx context.Context, conn *pgx.Conn, partition string) (*verdict, error) {
	if v := s.verdicts.get(s.sql); v != nil {
		return v, nil
	}
	v, err := s.tenancy.judge(ctx, conn, s.sql, partition)
	if err != nil {
		return nil, err
	}
	for part := range s.plan.Parts() {
		if refusal := v.mixes[part+1]; refusal != nil {
			return nil, refusal
		}
	}
	if v.protection != nil {
		if err := s.tenancy.exposed([]*protection{v.protection}); err != nil {
			return nil, err
		}
	}
	s.verdicts.put(s.sql, v)
	return v, nil
}

// scan reads every row into one scratch value, whose fields are looked up once,
// and copies it out. Each row has an allocation of its own, so that a cached row
// does not keep the rest of its batch alive.
func (s *statement[K, Row]) scan(rows pgx.Rows, keys []K) (result[K, Row], error) {
	defer rows.Close()
	var (
		found    result[K, Row]
		scratch  *Row
		targets  []any
		position int64
		err      error
	)
	for rows.Next() {
		if scratch == nil {
			if scratch, targets, err = s.targets(rows, &position); err != nil {
				return found, err
			}
			found.rows = make([]*Row, 0, len(keys))
		}
		if err := rows.Scan(targets...); err != nil {
			return found, err
		}
		found.rows = append(found.rows, new(*scratch))
		*scratch = *new(Row)
		if s.positional {
			if position < 1 || position > int64(len(keys)) {
				return found, fmt.Errorf("a row's ordinality is no position among the %d keys; select it from unnest(...) with ordinality", len(keys))
			}
			found.keys = append(found.keys, keys[position-1])
		}
	}
	return found, rows.Err()
}

// targets asks pgx where in a Row each column goes.
func (s *statement[K, Row]) targets(rows pgx.Rows, position *int64) (*Row, []any, error) {
	probe := &targetProbe{CollectableRow: rows, fields: rows.FieldDescriptions()}
	at := -1
	if s.positional {
		if at = slices.IndexFunc(probe.fields, func(f pgconn.FieldDescription) bool { return f.Name == "ordinality" }); at < 0 {
			return nil, nil, errors.New("the statement returns no column named ordinality; select it from unnest(...) with ordinality")
		}
		probe.fields = slices.Delete(slices.Clone(probe.fields), at, at+1)
	}
	scratch, err := pgx.RowToAddrOfStructByName[Row](probe)
	if err != nil {
		return nil, nil, fmt.Errorf(`the columns do not match %v (each column needs a field, and each field a column or the tag db:"-"): %w`, reflect.TypeFor[Row](), err)
	}
	if at >= 0 {
		probe.targets = slices.Insert(probe.targets, at, any(position))
	}
	return scratch, probe.targets, nil
}

// targetProbe is a row that keeps the destinations it is asked to scan into.
type targetProbe struct {
	pgx.CollectableRow
	fields  []pgconn.FieldDescription
	targets []any
}

func (p *targetProbe) FieldDescriptions() []pgconn.FieldDescription { return p.fields }

func (p *targetProbe) Scan(targets ...any) error {
	p.targets = targets
	return nil
}
