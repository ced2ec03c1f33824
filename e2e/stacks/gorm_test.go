package stacks

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/loaders/outbox"
	"github.com/fanin-go/fanin/loaders/sqldb"
)

type Post struct {
	ID        int64
	UserID    int64
	Title     string
	CreatedAt time.Time
}

// blog is a program on GORM, written as docs/stacks.md says.
type blog struct {
	orm   *gorm.DB
	db    *sql.DB
	users *userLoader
	posts *loaders.Loader[int64, []*Post]
}

func (b *blog) on(ctx context.Context, conn sqldb.Conn) *gorm.DB {
	session := b.orm.WithContext(ctx)
	session.Statement.ConnPool = conn
	return session
}

func newBlog(t *testing.T, f *fixture, config gorm.Config, watched bool) *blog {
	var users, posts []loaders.Watched
	if watched {
		users, posts = append(users, loaders.Watch("users", "id")), append(posts, loaders.Watch("posts", "user_id"))
	}
	config.Logger = logger.Discard
	b := &blog{orm: must(gorm.Open(postgres.Open(f.url), &config))}
	b.db = must(b.orm.DB())
	t.Cleanup(func() { b.db.Close() })
	b.users = loaders.New(f.group, "user", sqldb.One(b.db, func(ctx context.Context, conn sqldb.Conn, ids []int64) ([]*User, error) {
		return gorm.G[*User](b.on(ctx, conn)).Where("id in ?", ids).Find(ctx)
	}, userID), cached, users...)
	b.posts = loaders.New(f.group, "posts", sqldb.Many(b.db, func(ctx context.Context, conn sqldb.Conn, ids []int64) ([]*Post, error) {
		return gorm.G[*Post](b.on(ctx, conn)).Where("user_id in ?", ids).Order("id").Find(ctx)
	}, func(p *Post) int64 { return p.UserID }), cached, posts...)
	return b
}

func TestGORMSources(t *testing.T) {
	f := newFixture(t, "pgx")
	b, ctx := newBlog(t, f, gorm.Config{}, false), request(t)
	loadertest.ExactBatches(t, f.group, 2, func() {
		users, errs := b.users.LoadMany(ctx, []int64{2, 9, 1 << 40, 1})
		equal(t, users, []*User{{2, "Bob"}, nil, nil, {1, "Ada"}})
		wantErr(t, errs[1], loaders.ErrNotFound)
		wantErr(t, errs[2], loaders.ErrBadKey)
		posts, errs := b.posts.LoadMany(ctx, []int64{1, 2})
		equal(t, errs, nil)
		equal(t, []string{posts[0][0].Title, posts[0][1].Title}, []string{"first", "second"})
		equal(t, posts[1], []*Post{})
	})
}

func TestGORMTransactions(t *testing.T) {
	for _, prepared := range []bool{false, true} {
		f := newFixture(t, "pgx")
		b := newBlog(t, f, gorm.Config{PrepareStmt: prepared}, false)
		wantName(request(t), t, b.users, 1, "Ada")
		for _, outcome := range []error{errFailed, nil} {
			wantErr(t, sqldb.InTx(request(t), b.db, func(ctx context.Context, tx *sql.Tx) error {
				orm := b.on(ctx, tx)
				wantErr(t, orm.Save(&User{1, "Eve"}).Error, nil)
				wantErr(t, orm.Create(&Post{ID: 3, UserID: 2, Title: "third"}).Error, nil)
				wantErr(t, orm.Transaction(func(orm *gorm.DB) error {
					wantErr(t, orm.Save(&User{1, "Fay"}).Error, nil)
					wantName(ctx, t, b.users, 1, "Fay")
					return errFailed
				}), errFailed)
				wantErr(t, b.users.Invalidate(ctx, 1), nil)
				wantName(ctx, t, b.users, 1, "Eve")
				equal(t, must(b.posts.Load(ctx, 2))[0].Title, "third")

				// A map takes its types from the columns.
				var inside, outside map[string]any
				wantErr(t, orm.Table("posts").Take(&inside, "id = 1").Error, nil)
				wantErr(t, b.orm.Table("posts").Take(&outside, "id = 1").Error, nil)
				equal(t, inside, outside)

				f.wantCached(t, b.users, 1, "Ada")
				return outcome
			}), outcome)
		}
		wantName(request(t), t, b.users, 1, "Eve")
	}
}

func TestTheOutboxSeesGORMsWrites(t *testing.T) {
	f := newFixture(t, "pgx")
	b, pool := newBlog(t, f, gorm.Config{}, true), f.pool(t)
	// The relay sleeps, so that only Sync can show a write.
	wantErr(t, outbox.Start(t.Context(), pool, f.group, outbox.Config{Schema: "fanin", SingleProcess: true, Interval: time.Hour}), nil)
	defer f.group.Close(t.Context())
	servertest.Eventually(t, "the relay's only round is over", func() bool { return f.group.Stats().Outbox != nil })
	for name, write := range map[string]func(context.Context, *User) error{
		"bare": func(_ context.Context, u *User) error { return b.orm.Save(u).Error },
		"GORM's transaction": func(_ context.Context, u *User) error {
			return b.orm.Transaction(func(tx *gorm.DB) error { return tx.Save(u).Error })
		},
		"InTx": func(ctx context.Context, u *User) error {
			return sqldb.InTx(ctx, b.db, func(ctx context.Context, tx *sql.Tx) error { return b.on(ctx, tx).Save(u).Error })
		},
	} {
		ctx := request(t)
		f.wantCached(t, b.users, 1, must(b.users.Load(ctx, 1)).Name)
		wantErr(t, write(ctx, &User{1, name}), nil)
		wantErr(t, f.group.Sync(ctx), nil)
		wantName(ctx, t, b.users, 1, name)
		wantName(request(t), t, b.users, 1, name)
	}
	ctx := request(t)
	equal(t, must(b.posts.Load(ctx, 3)), []*Post{})
	wantErr(t, b.orm.Create(&Post{ID: 3, UserID: 3, Title: "third"}).Error, nil)
	wantErr(t, f.group.Sync(ctx), nil)
	equal(t, len(must(b.posts.Load(ctx, 3))), 1)
}
