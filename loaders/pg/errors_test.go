package pg_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

// failsAlone loads good among bad keys.
func failsAlone[K comparable, V any](t *testing.T, loader *loaders.Loader[K, V], good K, bad ...K) {
	t.Helper()
	keys := append(bad[:len(bad):len(bad)], good)
	_, errs := loader.LoadMany(request(t), keys)
	equal(t, len(errs), len(keys))
	wantErr(t, errs[len(bad)], nil)
	for i := range bad {
		wantErr(t, errs[i], loaders.ErrBadKey)
		for j, other := range keys {
			if text := fmt.Sprint(other); j != i && len(text) > 3 && strings.Contains(fmt.Sprintf("%+v", errs[i]), text) {
				t.Errorf("the error for %v shows the key %v: %v", keys[i], other, errs[i])
			}
		}
	}
}

func aBadKeyFailsAlone(t *testing.T, d *database) {
	failsAlone(t, cachedUsers(t, d.pool), 1, 3_000_000_000, -4_000_000_000)
	failsAlone(t, declare(t, pg.OneFunc(d.pool, queryUsers, userID), cached), 1, 3_000_000_000, -4_000_000_000)
	failsAlone(t, things[uint64](t, d, "id", 0), 1, 1<<63)
	failsAlone(t, things[string](t, d, "uid", 0), firstUUID.String(), "no uuid", "nor this")
	failsAlone(t, things[string](t, d, "mood", 0), "calm", "glum", "sour")
	failsAlone(t, things[level](t, d, "label", 0), 1, -1)
	equal(t, d.counting(func() { failsAlone(t, things[string](t, d, "label", 0), "level-1", "nul\x00", "\xffbad") }), 1)

	ids := sequence(1000)
	ids[617] = 1 << 40
	if n := d.counting(func() {
		got, errs := cachedUsers(t, d.pool).LoadMany(request(t), ids)
		equal(t, got[2], &user{3, "user 3"})
		wantErr(t, errs[617], loaders.ErrBadKey)
		wantErr(t, errs[618], loaders.ErrNotFound)
	}); n > 22 {
		t.Errorf("one bad key in 1,000 took %d statements", n)
	}
}

func aBadKeySparesOtherRequests(t *testing.T, d *database) {
	// So many bad keys end the search, and each request is then tried alone.
	for _, bad := range []int{1, 200} {
		users := declare(t, pg.One(d.pool, usersSQL, userID), loaders.Options{Share: loaders.Public, Window: time.Hour, MaxBatch: bad + 1})
		ids := sequence(bad)
		for i := range ids {
			ids[i] += 1 << 40
		}
		failing, innocent := users.LoadManyThunk(request(t), ids), users.LoadThunk(request(t), 2)
		equal(t, must(innocent()), &user{2, "user 2"})
		_, errs := failing()
		mentions(t, errs[0], "22003")
	}
}

func aBrokenStatementIsNotSearchedForLong(t *testing.T, d *database) {
	for query, limit := range map[string]int64{
		"select id, 'x'::int::text as name from users where id = any($1)":        2,
		"select id, ('key ' || id)::int::text as name from unnest($1::int[]) id": 80,
	} {
		var errs []error
		n := d.counting(func() {
			_, errs = declare(t, pg.One(d.pool, query, userID), cached).LoadMany(request(t), sequence(1000))
		})
		mentions(t, errs[999], "22P02")
		if n > limit || errors.Is(errs[0], loaders.ErrBadKey) || strings.Contains(errs[999].Error(), "key 1") {
			t.Errorf("%s ran %d times, and gave %v", query, n, errs[0])
		}
	}
}

func TestOutagesAreUnavailable(t *testing.T) {
	d := newDatabase(t)
	load := func(sql string, edit func(*url.URL)) error {
		address := must(url.Parse(d.url))
		edit(address)
		other := &database{url: address.String(), mode: d.mode}
		_, err := declare(t, pg.One(other.connect(t, 1), sql, userID), cached).Load(request(t), 1)
		return err
	}
	asItIs := func(*url.URL) {}

	wantErr(t, load("select id, name from users where id = any($1) and pg_terminate_backend(pg_backend_pid())", asItIs), loaders.ErrUnavailable, "57P01")
	wantErr(t, load("select id, name from users, pg_sleep(30) where id = any($1)", func(u *url.URL) {
		u.RawQuery += "&statement_timeout=200"
	}), loaders.ErrUnavailable, "57014")
	wantErr(t, load(usersSQL, func(u *url.URL) {
		proxy := servertest.Proxy(t, u.Host)
		u.Host = proxy.Addr
		proxy.Close()
	}), loaders.ErrUnavailable)

	for code, err := range map[string]error{
		"3D000": load(usersSQL, func(u *url.URL) { u.Path = "/absent" }),
		"42501": load("select oid::int8 as id, rolname as name from pg_authid where oid = any($1)", asItIs),
	} {
		mentions(t, err, code)
		equal(t, errors.Is(err, loaders.ErrUnavailable), false)
	}
}

func TestPgBouncersRefusalsAreNoOutage(t *testing.T) {
	d := newDatabase(t)
	bounced := servertest.PgBouncer(t, d.url)
	load := func(edit func(*url.URL)) error {
		address := must(url.Parse(bounced))
		edit(address)
		other := &database{url: address.String(), mode: "exec"}
		_, err := declare(t, pg.One(other.connect(t, 1), usersSQL, userID), cached).Load(request(t), 1)
		return err
	}
	for text, edit := range map[string]func(*url.URL){
		"authentication failed": func(u *url.URL) { u.User = url.UserPassword("app", "wrong") },
		"user=stranger":         func(u *url.URL) { u.User = url.UserPassword("stranger", "app") },
		"does not exist":        func(u *url.URL) { u.Path = "/absent" },
		"startup parameter":     func(u *url.URL) { u.RawQuery += "&geqo=off" },
	} {
		err := load(edit)
		mentions(t, err, text)
		if errors.Is(err, loaders.ErrUnavailable) {
			t.Errorf("this counts as an outage: %v", err)
		}
	}
}

func TestPgBouncersOutagesAreUnavailable(t *testing.T) {
	d := newDatabase(t)
	address := must(url.Parse(d.url))
	proxy := servertest.Proxy(t, address.Host)
	address.Host = proxy.Addr
	bounced := &database{url: servertest.PgBouncer(t, address.String()), mode: "exec"}
	users := cachedUsers(t, bounced.connect(t, 1))
	wantName(request(t), t, users, 1, "user 1")
	proxy.DropReplies()
	_, err := users.Load(request(t), 2)
	wantErr(t, err, loaders.ErrUnavailable, "08P01")

	// The pooler takes 100 clients.
	for range 100 {
		if conn, err := pgconn.Connect(t.Context(), bounced.url); err == nil {
			t.Cleanup(func() { _ = conn.Close(context.Background()) })
		}
	}
	_, err = cachedUsers(t, bounced.connect(t, 1)).Load(request(t), 1)
	wantErr(t, err, loaders.ErrUnavailable, "max_client_conn")
}
