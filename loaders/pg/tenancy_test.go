package pg_test

import (
	"context"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

type tenantKey struct{}

var byTenant = loaders.PartitionBy(func(ctx context.Context) (string, error) {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant, nil
})

func as(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

const (
	awkwardTenant = `c'\; --é`
	notesSQL      = "select id, body as name from notes where id::int4 = any($1)"
)

// securedNotes returns a loader over SQL and one over a function.
func securedNotes(t *testing.T, pool *pgxpool.Pool) []*loaders.Loader[int64, *user] {
	query := func(ctx context.Context, conn pg.Conn, ids []int64) ([]user, error) {
		rows, _ := conn.Query(ctx, notesSQL, ids)
		return pgx.CollectRows(rows, pgx.RowToStructByName[user])
	}
	options, setting := loaders.Options{Share: byTenant}, pg.SetPartition("app.tenant")
	return []*loaders.Loader[int64, *user]{
		declare(t, pg.One(pool, notesSQL, userID, setting), options),
		declare(t, pg.OneFunc(pool, query, userID, setting), options),
	}
}

func currentTenant(t *testing.T, conn pg.Conn) (tenant string) {
	t.Helper()
	wantErr(t, conn.QueryRow(t.Context(), "select coalesce(current_setting('app.tenant', true), '')").Scan(&tenant), nil)
	return tenant
}

func aPartitionCanBeBound(t *testing.T, d *database) {
	const query = "select id, $2 || ' ' || name as name from users where id = any($1)"
	options := cached
	options.Share = byTenant
	users := declare(t, pg.One(d.pool, query, userID, pg.BindPartition()), options)
	for _, tenant := range []string{"a", awkwardTenant, "a"} {
		wantName(as(request(t), tenant), t, users, 1, tenant+" user 1")
	}
	_, err := users.Load(as(request(t), "nul\x00"), 1)
	mentions(t, err, "partition's name")
}

func rowSecurityKeepsTenantsApart(t *testing.T, d *database) {
	for _, size := range []int32{1, 4} {
		pool := d.connect(t, size)
		for _, notes := range securedNotes(t, pool) {
			var tenants sync.WaitGroup
			for tenant, want := range map[string]string{"a": "a1", "b": "b1", awkwardTenant: "c1"} {
				tenants.Go(func() {
					for range 10 {
						wantName(as(request(t), tenant), t, notes, 1, want)
					}
				})
			}
			tenants.Wait()
			equal(t, currentTenant(t, pool), "")

			_, errs := notes.LoadMany(as(request(t), "a"), []int64{1, 2, 1 << 40})
			wantErr(t, errs[0], nil)
			wantErr(t, errs[1], loaders.ErrNotFound)
			wantErr(t, errs[2], loaders.ErrBadKey)
			equal(t, currentTenant(t, pool), "")
		}
		if opened := pool.Stat().NewConnsCount(); opened > int64(size) {
			t.Errorf("a pool of %d opened %d connections", size, opened)
		}
	}
}

func rowSecurityLeavesATransactionAsItWas(t *testing.T, d *database) {
	pool := d.connect(t, 1)
	for _, notes := range securedNotes(t, pool) {
		wantErr(t, pg.InTx(request(t), pool, func(ctx context.Context, tx pgx.Tx) error {
			wantName(as(ctx, "a"), t, notes, 1, "a1")
			equal(t, currentTenant(t, tx), "")

			exec(t, tx, "set local app.tenant = 'b'")
			wantName(as(ctx, "a"), t, notes, 1, "a1")
			equal(t, currentTenant(t, tx), "b")
			_, err := notes.Load(as(ctx, "a"), 1<<40)
			wantErr(t, err, loaders.ErrBadKey)
			equal(t, currentTenant(t, tx), "b")
			return nil
		}), nil)
		equal(t, currentTenant(t, pool), "")
	}
}
