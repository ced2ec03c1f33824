package pg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/coverage"
	"github.com/fanin-go/fanin/loaders"
)

// sourceOf returns what every source over r has in common.
func sourceOf[K comparable, V, Row any](r *reader[K, Row], fetch func(context.Context, loaders.Batch[K]) (map[K]V, error)) loaders.Source[K, V] {
	source := loaders.Source[K, V]{Fetch: fetch, Fingerprint: r.fingerprint, Check: r.check, Inspect: r.inspect, Unshared: r.scans}
	if r.router != nil {
		source.Reads = func() (reads loaders.ReadStats) {
			reads.Replica, reads.Primary = r.router.Counts()
			return reads
		}
	}
	return source
}

// inspection is a statement to compare with the database.
type inspection struct {
	// sql is empty for a query function, which shows its statements as it runs.
	sql string
	// parts has what each parameter holds, and batches those that hold all keys.
	parts   map[int][]coverage.Part
	batches []int
}

// anyPartition stands for a partition in a plan. It is a valid number and UUID.
const anyPartition = "00000000000000000000000000000000"

func (r *reader[K, Row]) inspect(ctx context.Context, request coverage.Request) (reading coverage.Reading, err error) {
	in := r.inspection
	if r.db == nil { // in a test that swaps the source
		return reading, nil
	}
	if in.sql == "" {
		if reading.Function = true; request.Faults {
			reading.Faults = r.rehearse(ctx, request)
		}
		return reading, nil
	}
	in.parts = map[int][]coverage.Part{}
	for part := range r.plan.Parts() {
		in.parts[part+1], in.batches = r.idPart(part), append(in.batches, part+1)
	}
	if r.tenancy.bind {
		in.parts[len(in.batches)+1] = []coverage.Part{coverage.Partition}
	}
	if request.Plan {
		reading, err = r.inspectOnPool(ctx, request, in)
	}
	text := lex(in.sql)
	limits, names := text.limits(), text.unnested()
	for i, part := range r.plan.Parts() {
		if part.ID && limits.some(func(at int) bool {
			return limits[at].parameter() == i+1 || !limits.is(at+1, ".", "(") && slices.Contains(names[i+1], unquote(limits[at].text))
		}) {
			reading.Limits = append(reading.Limits, part.Name)
		}
	}
	return reading, err
}

// idPart returns the place in the id of a part of the key, unless it is an argument.
func (r *reader[K, Row]) idPart(part int) []coverage.Part {
	var place coverage.Part
	for _, earlier := range r.plan.Parts()[:part] {
		if earlier.ID {
			place++
		}
	}
	if !r.plan.Parts()[part].ID {
		return nil
	}
	return []coverage.Part{place}
}

// rehearse calls a query function with no keys, so that it shows its statements.
// It has no request to serve, so its own errors and panics say nothing.
func (r *reader[K, Row]) rehearse(ctx context.Context, request coverage.Request) []error {
	partition := cmp.Or(request.Partition, anyPartition)
	err := r.db.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		if r.tenancy.schema {
			partition, err = r.tenancy.specimen(ctx, conn.Conn().PgConn(), request.Partition, "")
			return err
		}
		return conn.Ping(ctx)
	})
	if errors.Is(err, coverage.ErrNeedsPartition) {
		return nil
	} else if err != nil {
		return []error{fmt.Errorf("pg: %w", err)}
	}
	defer func() { _ = recover() }()
	_, _ = r.read(context.WithValue(ctx, coverage.WitnessKey{}, request.Witness), nil, partition)
	return nil
}

func witnessOf(ctx context.Context) coverage.Witness {
	witness, _ := ctx.Value(coverage.WitnessKey{}).(coverage.Witness)
	return witness
}

// saw is told of each statement of a query function, before it runs.
func (c *lentConn[K, Row]) saw(ctx context.Context, l loan, sql string, args []any) {
	// A search for a bad key makes calls with none, whose arguments tell too little.
	if c.witness == nil || len(c.keys) == 0 && c.mayCache || c.witness.Knows(sql) {
		return
	}
	r, in := c.source, inspection{sql: sql, parts: map[int][]coverage.Part{}}
	for i, arg := range args {
		if in.parts[i+1] = c.partsIn(arg); isList(arg) && len(in.parts[i+1]) > 0 {
			in.batches = append(in.batches, i+1)
		}
	}
	now := func(ctx context.Context, request coverage.Request) (reading coverage.Reading, err error) {
		request.Partition = c.partition
		err = l.alone(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			reading, err = r.inspectOn(ctx, conn, request, in)
			return err
		})
		return reading, err
	}
	c.witness.Saw(ctx, sql, now, func(ctx context.Context, request coverage.Request) (coverage.Reading, error) {
		if !request.Plan {
			return coverage.Reading{}, nil
		}
		return r.inspectOnPool(ctx, request, in)
	})
}

// bypassed is told that the function has returned rows without a statement on its Conn.
func (c *lentConn[K, Row]) bypassed(ctx context.Context) {
	const noStatement = ""
	if c.witness != nil && len(c.keys) > 0 && !c.witness.Knows(noStatement) {
		c.witness.Saw(ctx, noStatement, inspectBypass, inspectBypass)
	}
}

func inspectBypass(context.Context, coverage.Request) (coverage.Reading, error) {
	return coverage.Reading{Bypassed: true}, nil
}

// partsIn returns what an argument of a query function holds, by its value. In a
// rehearsal, an empty list may be any part of the id, and a scalar the partition.
func (c *lentConn[K, Row]) partsIn(arg any) (parts []coverage.Part) {
	var texts []string
	if isList(arg) {
		for _, element := range reflect.ValueOf(arg).Seq2() {
			texts = append(texts, spell(element.Interface()))
		}
	} else {
		texts = []string{spell(arg)}
		switch {
		case len(c.keys) == 0:
			parts = []coverage.Part{coverage.Partition, coverage.Suffix}
		case texts[0] == "":
		case texts[0] == c.partition:
			parts = []coverage.Part{coverage.Partition}
		case strings.HasSuffix(c.partition, texts[0]):
			parts = []coverage.Part{coverage.Suffix}
		}
	}
	plan, own := c.source.plan, map[int]map[string]bool{}
	for part := range plan.Parts() {
		own[part] = map[string]bool{}
	}
	for i := range c.keys {
		values := plan.Scalars(&c.keys[i])
		for part, p := range plan.Parts() {
			if !p.List && !plan.Null(&c.keys[i], part) {
				own[part][spell(values[0])], own[part][spellPlain(values[0])] = true, true
				values = values[1:]
			}
		}
		if len(own) == 1 {
			own[0][spell(c.keys[i])] = true // a nullable wrapper
		}
	}
	for part := range plan.Parts() {
		if (len(texts) == 0) == (len(c.keys) == 0) && !slices.ContainsFunc(texts, func(text string) bool { return !own[part][text] }) {
			parts = append(parts, c.source.idPart(part)...)
		}
	}
	return parts
}

func (r *reader[K, Row]) inspectOnPool(ctx context.Context, request coverage.Request, in inspection) (coverage.Reading, error) {
	conn, err := r.db.Acquire(ctx)
	if err != nil {
		return coverage.Reading{}, fmt.Errorf("pg: %w", err)
	}
	defer release(ctx, conn)
	reading, err := r.inspectOn(ctx, conn.Conn(), request, in)
	if request.Faults && request.Shared && err == nil {
		reading.Faults = append(reading.Faults, serverOf(conn.Conn()).probe(ctx, conn))
	}
	return reading, err
}

// inspectOn needs the connection to itself. The planner evaluates a policy's reading
// of the partition, which may refuse a made-up one. A real one's error could quote it.
func (r *reader[K, Row]) inspectOn(ctx context.Context, conn *pgx.Conn, request coverage.Request, in inspection) (reading coverage.Reading, err error) {
	partitions := slices.Compact([]string{anyPartition, cmp.Or(request.Partition, anyPartition)})
	if r.tenancy.schema {
		partitions = partitions[:1]
		if partitions[0], err = r.tenancy.specimen(ctx, conn.PgConn(), request.Partition, in.sql); err != nil {
			return reading, err
		}
	}
	for _, partition := range partitions {
		reading, err = r.inspectAs(ctx, conn, request, in, partition)
		server, ok := errors.AsType[*pgconn.PgError](err)
		if !ok || unavailable(err) {
			return reading, err
		}
		if len(r.tenancy.settings) == 0 || !strings.HasPrefix(server.Code, "22") && !strings.HasPrefix(server.Code, "P0") {
			return reading, fmt.Errorf("the database refuses its statement: %w; correct the SQL, or run the migration or grant that it needs%s", err, hintOf(server))
		}
	}
	return reading, coverage.ErrNeedsPartition
}

func hintOf(err *pgconn.PgError) string {
	const noColumn = "42703"
	if err.Code == noColumn && strings.Contains(err.Message, "fanin_rows.") {
		return " (A sort can name only the columns that the query selects.)"
	}
	if err.Hint == "" {
		return ""
	}
	return " (" + err.Hint + ")"
}

func (r *reader[K, Row]) inspectAs(ctx context.Context, conn *pgx.Conn, request coverage.Request, in inspection, partition string) (coverage.Reading, error) {
	s := survey{conn: conn.PgConn(), parts: in.parts, settings: r.tenancy.settings, folds: request.Folds}
	setUp := r.tenancy.set(partition)
	if r.tenancy.schema {
		s.schema = r.tenancy.prefix + partition
		setUp += "; " + r.tenancy.ownTables(partition, lex(in.sql).bareTables())
	}
	err := withPlan(ctx, s.conn, setUp, "", func(*node) error {
		if request.Faults && r.inspection.sql != "" {
			described, err := s.conn.Prepare(ctx, "", in.sql, nil)
			if err != nil {
				return err
			}
			s.reading.Faults = append(r.parametersFit(ctx, s.conn, described.ParamOIDs), r.columnsFit(conn.TypeMap(), described.Fields)...)
		}
		if err := s.statement(ctx, in.sql); err != nil || !request.Faults {
			return err
		}
		v, err := r.tenancy.judge(ctx, conn, in.sql, partition, request.Shared)
		if _, server := errors.AsType[*pgconn.PgError](err); server {
			return err
		}
		if s.reading.Faults = append(s.reading.Faults, err); err == nil {
			for _, n := range in.batches {
				s.reading.Faults = append(s.reading.Faults, v.mixes[n])
			}
			if v.protection != nil && r.inspection.sql != "" { // a function's statements count together
				s.reading.Faults = append(s.reading.Faults, r.tenancy.exposed([]*protection{v.protection}))
			}
		}
		return nil
	})
	return s.reading, err
}
