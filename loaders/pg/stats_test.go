package pg_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

func TestEveryStatementIsCounted(t *testing.T) {
	d := newDatabase(t)
	several := func(ctx context.Context, conn pg.Conn, ids []int64) ([]user, error) {
		exec(t, conn, "select 1")
		var batch pgx.Batch
		batch.Queue("select 2")
		batch.Queue("select 3")
		wantErr(t, conn.SendBatch(ctx, &batch).Close(), nil)
		return usersFrom(usersSQL)(ctx, conn, ids)
	}
	direct := func(ctx context.Context, _ pg.Conn, ids []int64) ([]user, error) {
		return usersFrom(usersSQL)(ctx, d.pool, ids)
	}
	for _, source := range []loaders.Source[int64, *user]{pg.One(d.pool, usersSQL, userID), pg.OneFunc(d.pool, several, userID), pg.OneFunc(d.pool, direct, userID)} {
		exec(t, d.owner, "alter table users alter name type text")
		d.pool.Reset()
		group := newGroup(t, loaders.Config{})
		users := loaders.New(group, "user", source, loaders.Options{})
		sent := d.counting(func() {
			wantName(request(t), t, users, 1, "user 1")
			exec(t, d.owner, "alter table users alter name type varchar(20)")
			d.statements.Add(-1)
			wantName(request(t), t, users, 1, "user 1")
			_, errs := users.LoadMany(request(t), []int64{1, 2, 3, 1 << 40})
			wantErr(t, errs[3], loaders.ErrBadKey)
		})
		stats := group.Stats().Loaders[0]
		equal(t, stats.Batches, 3)
		equal(t, int64(stats.Statements), sent)
		if sent < 9 {
			t.Errorf("%d statements show no retry and no search", sent)
		}
	}
}
