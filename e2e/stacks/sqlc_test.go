package stacks

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/e2e/stacks/pgxgen"
	"github.com/fanin-go/fanin/e2e/stacks/sqlgen"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/loaders/sqldb"
)

var inRedis = loaders.Options{Share: loaders.Public, RedisTTL: time.Hour, Version: "1"}

func (f *fixture) pool(t *testing.T) *pgxpool.Pool {
	pool := must(pgxpool.New(t.Context(), f.url))
	t.Cleanup(pool.Close)
	return pool
}

func redisGroup(t *testing.T) *loaders.Group {
	client := redis.NewClient(&redis.Options{Addr: servertest.Redis(t).Addr, ContextTimeoutEnabled: true})
	t.Cleanup(func() { client.Close() })
	return loadertest.NewGroup(t, loaders.Config{Namespace: "stacks", Store: redisstore.New(client)})
}

// fromRedis returns a value once it is served without its source.
func fromRedis[V any](t *testing.T, group *loaders.Group, l *loaders.Loader[int64, V], key int64) (value V) {
	batches := func() (n uint64) {
		for _, stats := range group.Stats().Loaders {
			n += stats.Batches
		}
		return n
	}
	servertest.Eventually(t, "a hit", func() bool {
		before := batches()
		value = must(l.Load(request(t), key))
		return batches() == before
	})
	return value
}

func TestSQLCForPgx(t *testing.T) {
	pool, group := newFixture(t, "pgx").pool(t), redisGroup(t)
	users := loaders.New(group, "user", pg.OneFunc(pool, func(ctx context.Context, conn pg.Conn, ids []int64) ([]pgxgen.User, error) {
		return pgxgen.New(conn).UsersByID(ctx, ids)
	}, func(u *pgxgen.User) int64 { return int64(u.ID) }), inRedis)
	posts := loaders.New(group, "posts", pg.ManyFunc(pool, func(ctx context.Context, conn pg.Conn, ids []int64) ([]pgxgen.Post, error) {
		return pgxgen.New(conn).PostsByUser(ctx, ids)
	}, func(p *pgxgen.Post) int64 { return int64(p.UserID) }), inRedis)

	lists, errs := posts.LoadMany(request(t), []int64{1, 2})
	equal(t, errs, nil)
	equal(t, []int{len(lists[0]), len(lists[1])}, []int{2, 0})
	equal(t, lists[0][0].Tags, []string{"a", "b"})
	equal(t, fromRedis(t, group, posts, 1), lists[0])
	_, err := users.Load(request(t), 9)
	wantErr(t, err, pgx.ErrNoRows)

	equal(t, fromRedis(t, group, users, 1).Name, "Ada")
	wantErr(t, pg.InTx(request(t), pool, func(ctx context.Context, tx pgx.Tx) error {
		wantErr(t, pgxgen.New(tx).RenameUser(ctx, pgxgen.RenameUserParams{ID: 1, Name: "Eve"}), nil)
		equal(t, must(users.Load(ctx, 1)).Name, "Eve")
		return users.Invalidate(ctx, 1)
	}), nil)
	equal(t, must(users.Load(request(t), 1)).Name, "Eve")
}

func TestSQLCForDatabaseSQL(t *testing.T) {
	eachDriver(t, func(t *testing.T, f *fixture) {
		group := redisGroup(t)
		users := loaders.New(group, "user", sqldb.One(f.db, func(ctx context.Context, conn sqldb.Conn, ids []int64) ([]*sqlgen.User, error) {
			return sqlgen.New(conn).UsersByID(ctx, ids)
		}, func(u *sqlgen.User) int64 { return int64(u.ID) }), inRedis)
		posts := loaders.New(group, "posts", sqldb.Many(f.db, func(ctx context.Context, conn sqldb.Conn, ids []int64) ([]*sqlgen.Post, error) {
			return sqlgen.New(conn).PostsByUser(ctx, ids)
		}, func(p *sqlgen.Post) int64 { return int64(p.UserID) }), inRedis)

		lists, errs := posts.LoadMany(request(t), []int64{1, 2})
		equal(t, errs, nil)
		equal(t, []int{len(lists[0]), len(lists[1])}, []int{2, 0})
		equal(t, lists[0][0].Tags, []string{"a", "b"})
		equal(t, fromRedis(t, group, posts, 1), lists[0])

		equal(t, fromRedis(t, group, users, 1).Name, "Ada")
		wantErr(t, sqldb.InTx(request(t), f.db, func(ctx context.Context, tx *sql.Tx) error {
			wantErr(t, sqlgen.New(f.db).WithTx(tx).RenameUser(ctx, sqlgen.RenameUserParams{ID: 1, Name: "Eve"}), nil)
			equal(t, must(users.Load(ctx, 1)).Name, "Eve")
			equal(t, must(posts.Load(ctx, 1)), lists[0])
			return users.Invalidate(ctx, 1)
		}), nil)
		equal(t, must(users.Load(request(t), 1)).Name, "Eve")
	})
}
