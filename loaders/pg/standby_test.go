package pg_test

import (
	"context"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

func TestNothingFromAStandbyIsCached(t *testing.T) {
	server := servertest.OwnPostgres(t)
	d := &database{url: server.URL, mode: "exec"}
	exec(t, d.connect(t, 1), fixture)
	address := must(url.Parse(server.URL))
	address.User = url.UserPassword("app", "app")
	d.url = address.String()
	direct := d.connect(t, 1)
	d.url = servertest.PgBouncer(t, d.url)
	pools := []*pgxpool.Pool{direct, d.connect(t, 1)}

	var shared []*loaders.Loader[int64, *user]
	for _, pool := range pools {
		group, public := newGroup(t, loaders.Config{}), loaders.Options{Share: loaders.Public}
		private := loaders.New(group, "private", pg.One(pool, usersSQL, userID), loaders.Options{})
		nested := func(ctx context.Context, _ pg.Conn, ids []int64) ([]user, error) {
			u, err := private.Load(ctx, ids[0])
			if err != nil {
				return nil, err
			}
			return []user{*u}, nil
		}
		shared = append(shared, loaders.New(group, "nested", pg.OneFunc(pool, nested, userID), public), declare(t, pg.One(pool, usersSQL, userID), public))
		plain := loaders.Func(func(ctx context.Context, ids []int64) (map[int64]*user, error) {
			u, err := private.Load(ctx, ids[0])
			return map[int64]*user{ids[0]: u}, err
		})
		shared = append(shared, loaders.New(group, "plain", plain, public))
		onPool := func(ctx context.Context, _ pg.Conn, ids []int64) ([]user, error) { return queryUsers(ctx, pool, ids) }
		if pool == direct {
			shared = append(shared, declare(t, pg.OneFunc(pool, onPool, userID), public))
		}
		shared = append(shared, securedNotes(t, pool)...)
		for _, query := range waysToQuery(usersSQL) {
			shared = append(shared, declare(t, pg.OneFunc(pool, query, userID), public))
		}
	}
	for _, loader := range shared {
		must(loader.Load(as(request(t), "a"), 1))
	}

	wantErr(t, server.Demote(), nil)
	for _, pool := range pools {
		servertest.Eventually(t, "the pool reconnects", func() bool { return pool.Ping(t.Context()) == nil })
	}
	for _, loader := range shared {
		_, err := loader.Load(as(request(t), "a"), 1)
		mentions(t, err, "standby", "target_session_attrs")
	}
	for _, pool := range pools {
		wantName(request(t), t, declare(t, pg.One(pool, usersSQL, userID), loaders.Options{}), 1, "user 1")
		wantName(request(t), t, declare(t, pg.OneFunc(pool, queryUsers, userID), loaders.Options{}), 1, "user 1")
		wantErr(t, pg.InTx(request(t), pool, func(ctx context.Context, _ pgx.Tx) error {
			wantName(ctx, t, cachedUsers(t, pool), 1, "user 1")
			return nil
		}), nil)
	}

	t.Run("among the connections of one pool", func(t *testing.T) {
		// Its dials reach a primary, the standby, and a primary again.
		primary := newDatabase(t).url
		targets := make(chan string, 3)
		for _, target := range []string{primary, address.String(), primary} {
			targets <- target
		}
		config := must(pgxpool.ParseConfig(primary))
		config.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
			*c = *must(pgx.ParseConfig(<-targets))
			return nil
		}
		pool := must(pgxpool.NewWithConfig(t.Context(), config))
		defer pool.Close()
		users := cachedUsers(t, pool)
		wantName(request(t), t, users, 1, "user 1")
		defer must(pool.Acquire(t.Context())).Release()
		_, err := users.Load(request(t), 2)
		mentions(t, err, "standby")
		wantName(request(t), t, users, 2, "user 2")
	})

	wantErr(t, server.Promote(), nil)
	for _, loader := range shared {
		must(loader.Load(as(request(t), "a"), 1))
	}
}

func TestADirectConnectionIsAskedOnce(t *testing.T) {
	d := newDatabase(t)
	pool := d.connect(t, 1)
	sqlUsers, funcUsers := cachedUsers(t, pool), declare(t, pg.OneFunc(pool, queryUsers, userID), cached)
	onPool := func(ctx context.Context, _ pg.Conn, ids []int64) ([]user, error) { return queryUsers(ctx, pool, ids) }
	poolUsers := declare(t, pg.OneFunc(pool, onPool, userID), cached)
	equal(t, d.counting(func() {
		for _, id := range sequence(3) {
			must(poolUsers.Load(request(t), id))
			must(sqlUsers.Load(request(t), id))
			must(funcUsers.Load(request(t), id))
		}
	}), 9)
	equal(t, d.statements.checks.Load(), 1)
}
