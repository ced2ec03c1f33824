package oteltrace_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/loaders/oteltrace"
	"github.com/fanin-go/fanin/loaders/pg"
)

func TestMain(m *testing.M) { servertest.Main(m) }

// clientTracing instruments go-redis and pgx through their own hooks.
type clientTracing struct{ tracing }

func (clientTracing) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c clientTracing) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.step(ctx, "redis")
		return next(ctx, cmd)
	}
}

func (c clientTracing) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.step(ctx, "redis")
		return next(ctx, cmds)
	}
}

func (c clientTracing) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.step(ctx, "pgx")
	return ctx
}

func (clientTracing) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestPgxAndRedisSpansNestUnderTheirStage(t *testing.T) {
	tr := newTracing()
	client := redis.NewClient(&redis.Options{Addr: servertest.Redis(t).Addr})
	defer client.Close()
	client.AddHook(clientTracing{tr})
	config, err := pgxpool.ParseConfig(servertest.Postgres(t))
	if err != nil {
		t.Fatal(err)
	}
	config.ConnConfig.Tracer = clientTracing{tr}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()

	group := loadertest.NewGroup(t, loaders.Config{
		Namespace: "test", Store: redisstore.New(client), Observer: oteltrace.New(tr), ReadTimeout: time.Minute, WriteTimeout: time.Minute,
	})
	type row struct{ ID int64 }
	users := loaders.New(group, "user", pg.One(pool, `select id from generate_series(1::int8, 9) id where id = any($1)`, func(r *row) int64 { return r.ID }),
		loaders.Options{Share: loaders.Public, RedisTTL: time.Minute})
	ctx := tr.request(t)
	if _, err := users.Load(ctx, 7); err != nil {
		t.Fatal(err)
	}

	spans := tr.spans(t, group)
	for stage, client := range map[string]string{"fanin.redis user": "redis", "fanin.source user": "pgx", "fanin.fill user": "redis"} {
		wantChild(t, spans[stage], trace.SpanContextFromContext(ctx))
		if !slices.ContainsFunc(tr.exporter.GetSpans(), func(s tracetest.SpanStub) bool {
			return s.Name == client && s.Parent.Equal(spans[stage].SpanContext)
		}) {
			t.Errorf("no %s span is under %q", client, stage)
		}
	}
}
