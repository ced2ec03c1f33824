package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/procfs"

	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
)

// meter is the pool's tracer. It counts what contenders ask of Postgres.
type meter struct {
	statements atomic.Int64

	mu         sync.Mutex // guards the rest
	busy, peak int64
	backends   []int
}

// start begins a count, and returns the function that ends it.
func (m *meter) start() func() measure.Database {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.peak = 0
	statements, cpu := m.statements.Load(), m.cpu()
	return func() measure.Database {
		m.mu.Lock()
		defer m.mu.Unlock()
		return measure.Database{Statements: m.statements.Load() - statements, CPU: m.cpu() - cpu, PeakConnections: m.peak}
	}
}

// cpu returns the time that the pool's backends have run. It is zero where
// there is no /proc.
func (m *meter) cpu() (total time.Duration) {
	for _, pid := range m.backends {
		if backend, err := procfs.NewProc(pid); err == nil {
			stat, _ := backend.Stat()
			total += time.Duration(stat.CPUTime() * float64(time.Second))
		}
	}
	return total
}

func (m *meter) connected(_ context.Context, conn *pgx.Conn) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.backends = append(m.backends, int(conn.PgConn().PID()))
	return nil
}

func (m *meter) use(connections int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.busy += connections
	m.peak = max(m.peak, m.busy)
}

func (m *meter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	m.statements.Add(1)
	return ctx
}

func (m *meter) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	m.statements.Add(int64(data.Batch.Len()))
	return ctx
}

func (m *meter) TraceAcquireStart(ctx context.Context, _ *pgxpool.Pool, _ pgxpool.TraceAcquireStartData) context.Context {
	return ctx
}

func (m *meter) TraceAcquireEnd(_ context.Context, _ *pgxpool.Pool, data pgxpool.TraceAcquireEndData) {
	if data.Err == nil {
		m.use(1)
	}
}

func (m *meter) TraceRelease(*pgxpool.Pool, pgxpool.TraceReleaseData)                { m.use(-1) }
func (m *meter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
func (m *meter) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (m *meter) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}
