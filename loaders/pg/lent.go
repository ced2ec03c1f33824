package pg

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fanin-go/fanin/internal/coverage"
)

// lentConn is the [Conn] of one call of a query function. It puts the statements
// that return rows through the checks of a SQL source.
type lentConn[K comparable, Row any] struct {
	Conn      // the pool, or tx
	source    *reader[K, Row]
	attempt   *attempt
	keys      []K
	partition string
	mayCache  bool
	witness   coverage.Witness // or nil
	// tx and its server are nil outside a transaction.
	tx     *sharedTx
	server *server
	// borrowed is set once the function has sent a query this way.
	borrowed atomic.Bool

	mu sync.Mutex // guards the rest
	// refusal fails the fetch, even if the function ignores it.
	refusal     error
	protections []*protection
	// unconfirmed counts the checks that have not passed.
	unconfirmed int
	// unfinished ends the results that the function has left open.
	unfinished []func() error
}

func (c *lentConn[K, Row]) refuse(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refusal = cmp.Or(c.refusal, err)
	return err
}

// end says why the function's rows must not be used.
func (c *lentConn[K, Row]) end(succeeded, hasRows bool) error {
	c.mu.Lock()
	unfinished := c.unfinished
	c.mu.Unlock()
	for _, finish := range unfinished {
		_ = finish() // a check that fails has called refuse
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Without rows, it may have stopped after a look-up table.
	if c.refusal == nil && succeeded && hasRows {
		c.refusal = c.source.tenancy.exposed(c.protections)
	}
	if c.refusal == nil && succeeded && c.unconfirmed > 0 {
		c.refusal = errors.New("the query function ignored an error of its statement, which thus could not be checked; return the error")
	}
	if c.refusal != nil {
		c.source.verdicts.forget()
	}
	return c.refusal
}

// loan is a connection, for one statement or batch.
type loan struct {
	Conn
	raw    *pgx.Conn
	server *server
	// alone lends raw, or in place of a replica's connection, the primary's.
	alone   lender
	release func()
}

// lender runs use on a connection that nothing else uses meanwhile.
type lender func(ctx context.Context, use func(context.Context, *pgx.Conn) error) error

func itself(conn *pgx.Conn) lender {
	return func(ctx context.Context, use func(context.Context, *pgx.Conn) error) error { return use(ctx, conn) }
}

func (c *lentConn[K, Row]) borrow(ctx context.Context) (loan, error) {
	c.borrowed.Store(true)
	if c.attempt.lease != nil {
		return loan{c.tx, c.tx.Conn(), nil, onPrimary(c.source.db), func() {}}, nil
	}
	if c.tx != nil {
		inTurn := func(ctx context.Context, use func(context.Context, *pgx.Conn) error) error {
			return c.tx.session.do(ctx, func(ctx context.Context) error { return use(ctx, c.tx.Conn()) })
		}
		return loan{c.tx, c.tx.Conn(), c.server, inTurn, func() {}}, nil
	}
	conn, err := c.source.db.Acquire(ctx)
	if err != nil {
		return loan{}, err
	}
	return loan{conn, conn.Conn(), serverOf(conn.Conn()), itself(conn.Conn()), func() { release(ctx, conn) }}, nil
}

// checkPool follows a function that did not use its Conn, and so may have read the
// pool itself. The pool hands out its latest connection first.
func (c *lentConn[K, Row]) checkPool(ctx context.Context) error {
	if !c.mayCache || c.borrowed.Load() {
		return nil
	}
	l, err := c.borrow(ctx)
	if err != nil {
		return err
	}
	defer l.release()
	if l.server.passed.Load() {
		return nil
	}
	l.server.met.Store(true)
	return l.server.probe(ctx, l.Conn)
}

// check is a statement of ours that follows the function's, in its transaction.
type check struct {
	sql  string
	read func(pgx.Row) error
}

// admit judges statements, and returns the checks to run after them.
func (c *lentConn[K, Row]) admit(ctx context.Context, l loan, queries ...*pgx.QueuedQuery) (checks []check, err error) {
	var protections []*protection
	for _, query := range queries {
		p, err := c.judge(ctx, l, query, c.mayCache && len(queries) == 1) // a batch may make its own settings
		if err != nil {
			return nil, err
		}
		if p != nil && !slices.Contains(protections, p) {
			protections = append(protections, p)
		}
	}
	needsPrimary := c.mayCache && c.attempt.lease == nil
	if needsPrimary {
		if err := l.server.meet(ctx, l.Conn); errors.Is(err, errStandby) {
			return nil, c.refuse(err)
		} else if err != nil {
			return nil, err
		}
	}
	if needsPrimary && !l.server.primary.Load() {
		checks = append(checks, c.expect(lateProbeSQL, l.server.probed))
	}
	for _, p := range protections {
		checks = append(checks, c.expect(p.stampSQL, p.confirm))
	}
	c.attempt.sends(len(queries), l.server)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unconfirmed += len(checks)
	for _, p := range protections {
		if !slices.Contains(c.protections, p) {
			c.protections = append(c.protections, p)
		}
	}
	return checks, nil
}

// expect returns a check that records its outcome.
func (c *lentConn[K, Row]) expect(sql string, read func(pgx.Row) error) check {
	return check{sql, func(row pgx.Row) error {
		err := read(row)
		if errors.Is(err, errStandby) || errors.Is(err, errChanged) {
			return c.refuse(err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if err == nil {
			c.unconfirmed--
		}
		return err
	}}
}

func (c *lentConn[K, Row]) judge(ctx context.Context, l loan, query *pgx.QueuedQuery, shared bool) (_ *protection, err error) {
	sql := query.SQL
	options, args := splitOptions(query.Arguments)
	for _, option := range options {
		if rewriter, ok := option.(pgx.QueryRewriter); ok {
			if sql, args, err = rewriter.RewriteQuery(ctx, l.raw, sql, args); err != nil {
				return nil, err
			}
		}
	}
	c.saw(ctx, l, strings.TrimSuffix(sql, c.attempt.label), args)
	r := c.source
	if !r.tenancy.secured() && !slices.ContainsFunc(args, isList) {
		return nil, nil
	}
	v := r.verdicts.get(sql)
	if v == nil || shared && !v.shared {
		if err := l.alone(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			v, err = r.tenancy.judge(ctx, conn, sql, c.partition, shared)
			return err
		}); errors.Is(err, errUnprotected) || errors.Is(err, errUnset) {
			return nil, c.refuse(err)
		} else if err != nil {
			return nil, err
		}
		r.verdicts.put(sql, v)
	}
	for n, refusal := range v.mixes {
		if n <= len(args) && holdsKeys(newArrays(r.plan), c.keys, args[n-1]) {
			return nil, c.refuse(refusal)
		}
	}
	return v.protection, nil
}

// splitOptions parts the options that pgx takes as leading arguments from the rest.
func splitOptions(args []any) (options, rest []any) {
	for i, arg := range args {
		switch arg.(type) {
		case pgx.QueryRewriter, pgx.QueryExecMode, pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
		default:
			return args[:i], args[i:]
		}
	}
	return args, nil
}

// once returns a function that ends some results and then the loan. It is called
// when the query function returns, at the latest.
func (c *lentConn[K, Row]) once(l loan, end func() error) func() error {
	finish := sync.OnceValue(func() error {
		defer l.release()
		return end()
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unfinished = append(c.unfinished, finish)
	return finish
}

func (c *lentConn[K, Row]) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, _ := c.Query(ctx, sql, args...)
	return firstRow{rows}
}

func (c *lentConn[K, Row]) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	l, err := c.borrow(ctx)
	if err != nil {
		return failedRows(err), err
	}
	var rows pgx.Rows
	end := func() error { return nil }
	finish := c.once(l, func() error {
		if rows != nil {
			rows.Close()
		}
		return end()
	})
	sql = c.attempt.text(sql)
	query := &pgx.QueuedQuery{SQL: sql, Arguments: args}
	checks, err := c.admit(ctx, l, query)
	options, _ := splitOptions(args)
	switch {
	case err != nil:
	case len(checks) == 0:
		rows, err = l.Query(ctx, sql, args...)
	case slices.ContainsFunc(options, func(option any) bool { _, ok := option.(pgx.QueryRewriter); return !ok }):
		// A batch cannot carry these options.
		end = func() error { return runChecks(ctx, l, checks, c.tx == nil) }
		if c.tx == nil {
			_, err = l.Exec(ctx, "begin")
		}
		if err == nil {
			rows, err = l.Query(ctx, sql, args...)
		}
	default:
		results := l.SendBatch(ctx, withChecks(checks, query))
		end = results.Close
		rows, err = results.Query()
	}
	if err != nil {
		_ = finish() // err is the cause
		return failedRows(err), err
	}
	return &lentRows{Rows: rows, finish: finish}, nil
}

func (c *lentConn[K, Row]) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	l, err := c.borrow(ctx)
	if err != nil {
		return &bufferedBatch{err: err}
	}
	if c.attempt.label != "" {
		batch = c.labelled(batch)
	}
	checks, err := c.admit(ctx, l, batch.QueuedQueries...)
	if err != nil {
		l.release()
		return &bufferedBatch{err: err}
	}
	if len(checks) > 0 {
		batch = withChecks(checks, batch.QueuedQueries...)
	}
	results := l.SendBatch(ctx, batch)
	return lentBatch{results, c.once(l, results.Close)}
}

// labelled returns a copy of a batch, with its statements as they are sent.
func (c *lentConn[K, Row]) labelled(batch *pgx.Batch) *pgx.Batch {
	labelled := *batch
	labelled.QueuedQueries = nil
	for _, query := range batch.QueuedQueries {
		labelled.Queue(c.attempt.text(query.SQL), query.Arguments...).Fn = query.Fn
	}
	return &labelled
}

func (c *lentConn[K, Row]) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	c.attempt.sends(1, c.server)
	return c.Conn.Exec(ctx, c.attempt.text(sql), args...)
}

func (c *lentConn[K, Row]) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	if c.attempt.lease != nil {
		return 0, c.refuse(errNeedsPrimary)
	}
	c.attempt.sends(1, c.server)
	return c.Conn.CopyFrom(ctx, table, columns, rows)
}

// withChecks makes one round trip of queries and checks. Closing its results reads
// the checks.
func withChecks(checks []check, queries ...*pgx.QueuedQuery) *pgx.Batch {
	batch := &pgx.Batch{QueuedQueries: slices.Clip(queries)}
	for _, c := range checks {
		batch.Queue(c.sql).QueryRow(c.read)
	}
	return batch
}

// runChecks runs them one by one, in conn's transaction, and may end that.
func runChecks(ctx context.Context, conn Conn, checks []check, commit bool) (err error) {
	for i := 0; i < len(checks) && err == nil; i++ {
		err = checks[i].read(conn.QueryRow(ctx, checks[i].sql, pgx.QueryExecModeExec))
	}
	if commit {
		_, failure := conn.Exec(ctx, "commit")
		err = cmp.Or(err, failure)
	}
	return err
}

// lentRows ends its loan when it is closed, or read to its end.
type lentRows struct {
	pgx.Rows
	finish func() error
	err    error
}

func (r *lentRows) Next() bool {
	more := r.Rows.Next()
	if !more {
		r.Close()
	}
	return more
}

func (r *lentRows) Scan(dest ...any) error {
	err := r.Rows.Scan(dest...)
	if err != nil {
		r.Close()
	}
	return err
}

func (r *lentRows) Close()     { r.err = r.finish() }
func (r *lentRows) Err() error { return cmp.Or(r.Rows.Err(), r.err) }

// lentBatch ends its loan when it is closed.
type lentBatch struct {
	pgx.BatchResults
	finish func() error
}

func (b lentBatch) Close() error { return b.finish() }
