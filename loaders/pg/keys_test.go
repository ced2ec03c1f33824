package pg_test

import (
	"fmt"
	"net/url"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

func TestANullArgumentReachesTheSource(t *testing.T) {
	const sql = `select k.ordinality, p.id, p.author_id from unnest($1::int8[], $2::int8[]) with ordinality k(author, after)
		join posts p on p.author_id = k.author and (k.after is null or p.id > k.after) order by p.id`
	type page struct {
		Author int64 `fanin:"id"`
		After  pgtype.Int8
	}
	d := newDatabase(t)
	pages := declare(t, pg.ManyWithArgs[page, post](d.pool, sql), cached)
	lists, errs := pages.LoadMany(request(t), []page{{1, pgtype.Int8{}}, {1, pgtype.Int8{Int64: 3}}, {1, pgtype.Int8{Int64: 3, Valid: true}}})
	if errs != nil || len(lists[0]) != 3 || len(lists[1]) != 3 || len(lists[2]) != 1 {
		t.Errorf("got %v, %v", lists, errs)
	}

	// No trigger can name an id with a NULL in it, so such a key is never cached.
	type pair struct {
		Author int64
		After  pgtype.Int8
	}
	pairs := declare(t, pg.ManyWithArgs[pair, post](d.pool, sql), cached)
	for want := 3; want < 5; want++ {
		if list := must(pairs.Load(request(t), pair{Author: 1})); len(list) != want {
			t.Errorf("%d posts, want %d", len(list), want)
		}
		exec(t, d.owner, "insert into posts values ($1, 1)", 10+want)
	}
}

type account struct{ Email string }

// inLocale returns a database that was created with the given clause.
func inLocale(t *testing.T, name, locale string) *pgxpool.Pool {
	address := must(url.Parse(servertest.Postgres(t)))
	admin := must(pgxpool.New(t.Context(), address.String()))
	defer admin.Close()
	address.Path += "_" + name
	if _, err := admin.Exec(t.Context(), fmt.Sprintf("create database %q template template0 encoding 'UTF8' %s", address.Path[1:], locale)); err != nil {
		t.Skip("this server lacks the locale: ", err)
	}
	pool := must(pgxpool.New(t.Context(), address.String()))
	t.Cleanup(pool.Close)
	return pool
}

func TestFoldCaseAgreesWithTheDatabase(t *testing.T) {
	stored := []string{"Émile", "émile", "Zoë", "ångström", "IRIS", "iris", "Isaac", "İpek", "ΟΔΟΣ", "Bob"}
	asked := append([]string{"ÉMILE", "ZOË", "zoë", "ISAAC", "isaac", "BOB", "nobody"}, stored...)
	for name, locale := range map[string]string{
		"c": "locale 'C'", "utf8": "locale 'C.UTF-8'",
		"icu": "locale 'C' locale_provider icu icu_locale 'en'", "turkish": "locale 'C' locale_provider icu icu_locale 'tr'",
	} {
		t.Run(name, func(t *testing.T) {
			pool := inLocale(t, name, locale)
			exec(t, pool, `create extension citext; create table accounts (email citext unique)`)
			exec(t, pool, `insert into accounts select unnest($1::text[]) on conflict do nothing`, stored)
			for match, asked := range map[string][]string{
				"email":        append([]string{"Ångström"}, asked...),
				"lower(email)": asked,
			} {
				options := cached
				options.Spelling = loaders.FoldCase
				source := pg.One(pool, "select email from accounts where "+match+" = any($1)", func(a *account) string { return a.Email })
				together, _ := declare(t, source, options).LoadMany(request(t), asked)
				accounts := declare(t, source, options)
				for i, key := range asked {
					var want, got, inBatch account
					wantErr(t, pool.QueryRow(t.Context(), `select coalesce(min(email::text), '') from accounts where email = $1::text::citext`, key).Scan(&want.Email), nil)
					if alone, _ := accounts.Load(request(t), key); alone != nil {
						got = *alone
					}
					if together[i] != nil {
						inBatch = *together[i]
					}
					// Where lower() finds nothing, Go's lower case may still find a row.
					lenient := match != "email" && want.Email == "" && !slices.Contains(stored, key)
					if got != inBatch || got != want && !lenient {
						t.Errorf("%s: %q finds %q alone and %q in a batch, want %q", match, key, got, inBatch, want)
					}
				}

				exec(t, pool, `alter table accounts rename to gone; create table accounts (like gone)`)
				wantErr(t, accounts.Invalidate(t.Context(), "émile"), nil)
				_, err := accounts.Load(request(t), "Émile")
				wantErr(t, err, loaders.ErrNotFound)
				exec(t, pool, `drop table accounts; alter table gone rename to accounts`)
			}
		})
	}
}
