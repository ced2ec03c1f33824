package redisstore

import (
	"strings"
	"testing"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/redis/go-redis/v9"
)

// callEach returns the error of each method of the store.
func (f *fixture) callEach() map[string]error {
	ctx, errs := f.t.Context(), map[string]error{}
	_, errs["Read"] = f.store.Read(ctx, f.space, ids(1))
	_, errs["Fence"] = f.store.Fence(ctx, f.space, ids(1), 1)
	errs["Fill"] = f.store.Fill(ctx, f.space, []cache.Fill{{Token: cache.Token(appendFence(nil, 1, 1))}})
	errs["Invalidate"] = f.store.Invalidate(ctx, f.space.Namespace, users(seven))
	_, errs["Changes"] = f.store.Changes(ctx, f.space.Namespace, "")
	return errs
}

func TestUnsafeClientsAreRefused(t *testing.T) {
	type wrapper struct{ *redis.Client }
	cluster := func(options redis.ClusterOptions) redis.UniversalClient {
		return closing(t, redis.NewClusterClient(&options))
	}
	for _, test := range []struct {
		client redis.UniversalClient
		reason string
	}{
		{nil, "nil"},
		{(*redis.Client)(nil), "nil"},
		{(*redis.ClusterClient)(nil), "nil"},
		{closing(t, redis.NewRing(&redis.RingOptions{})), "rejoins"},
		{cluster(redis.ClusterOptions{ReadOnly: true}), "ReadOnly"},
		{cluster(redis.ClusterOptions{RouteByLatency: true}), "RouteByLatency"},
		{cluster(redis.ClusterOptions{RouteRandomly: true}), "RouteRandomly"},
		{closing(t, redis.NewFailoverClusterClient(&redis.FailoverOptions{ReplicaOnly: true})), "ReplicaOnly"},
		{wrapper{}, "pass the *redis.Client"},
	} {
		f := &fixture{t: t, store: New(test.client)}
		wantError(t, f.store.Check(), test.reason)
		for _, err := range f.callEach() {
			wantError(t, err, test.reason)
		}
	}
	wantError(t, (*Store)(nil).Check(), "redisstore.New")
}

func TestBadArgumentsAreErrors(t *testing.T) {
	f, _, _ := onMiniredis(t)
	wantError(t, f.store.Fill(t.Context(), f.space, []cache.Fill{{Token: "made up"}}), "Fence did not give")
	wantError(t, f.store.Invalidate(t.Context(), f.space.Namespace, []cache.Target{{Level: 9}}), "unknown level")
}

func TestADeadServerIsAnErrorAndNotAMiss(t *testing.T) {
	t.Parallel()
	server := servertest.Redis(t)
	f := newFixture(t, closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, MaxRetries: -1, DialerRetries: 1})))
	f.cache(seven)
	server.Kill()
	must(t, f.store.Check())
	for call, err := range f.callEach() {
		if err == nil {
			t.Errorf("%s succeeded", call)
		}
	}
}

// The rules that docs/redis.md lists.
const (
	aclRules        = "+mget +get +set +del +pttl +pexpire +time +eval +evalsha +xadd +xrange +xrevrange +info"
	clusterACLRules = "+cluster|info +cluster|slots +command +asking +multi +exec"
)

// allow gives the user "app" the namespace's keys, and nothing but rules.
func (f *fixture) allow(addr, rules string) {
	args := []any{"acl", "setuser", "app", "reset", "on", ">secret", "~" + f.space.Namespace + ":*"}
	for rule := range strings.FieldsSeq(rules) {
		args = append(args, rule)
	}
	must(f.t, dial(f.t, addr).Do(f.t.Context(), args...).Err())
}

func TestACL(t *testing.T) {
	t.Parallel()
	addr := servertest.Redis(t).Addr
	restricted := func(t *testing.T, password, rules string, opts ...Option) *fixture {
		f := newFixture(t, closing(t, redis.NewClient(&redis.Options{Addr: addr, Username: "app", Password: password})), opts...)
		f.allow(addr, rules)
		return f
	}
	t.Run("the documented rules are enough", func(t *testing.T) {
		f := restricted(t, "secret", aclRules)
		cursor := f.wantLost("")
		f.cache(seven)
		f.cache(seven)
		f.invalidate(users(seven)...)
		f.wantChanges(cursor, users(seven)...)
	})
	t.Run("a denied INFO names the fix", func(t *testing.T) {
		for call, err := range restricted(t, "secret", aclRules+" -info").callEach() {
			if call != "Fill" {
				wantError(t, err, "NOPERM", "+info", "SkipPrimaryCheck")
			}
		}
		restricted(t, "secret", aclRules+" -info", SkipPrimaryCheck()).cache(seven)
	})
	t.Run("a denied read is no miss", func(t *testing.T) {
		wantError(t, restricted(t, "secret", aclRules+" -mget").callEach()["Read"], "NOPERM")
	})
	t.Run("nothing is logged when the delete fails", func(t *testing.T) {
		f := restricted(t, "secret", aclRules+" -del")
		cursor := f.wantLost("")
		wantError(t, f.store.Invalidate(t.Context(), f.space.Namespace, users(seven)), "NOPERM")
		f.wantChanges(cursor)
	})
	t.Run("a wrong password is told as such", func(t *testing.T) {
		for _, opts := range [][]Option{nil, {SkipPrimaryCheck()}} {
			for _, err := range restricted(t, "wrong", aclRules, opts...).callEach() {
				if wantError(t, err, "WRONGPASS"); strings.Contains(err.Error(), "INFO") {
					t.Errorf("misleading error: %v", err)
				}
			}
		}
	})
}

func BenchmarkRead(b *testing.B) {
	f := newFixture(b, dial(b, servertest.Redis(b).Addr))
	keys := ids(200)
	fills, plain := f.fence(keys...), make([]string, len(keys))
	for i := range fills {
		fills[i].Payload = []byte(strings.Repeat("x", 200))
		plain[i] = "shop:user:" + keys[i].ID
		f.do("set", plain[i], fills[i].Payload)
	}
	f.fill(fills)
	b.Run("plain MGET", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if values, err := f.client.MGet(b.Context(), plain...).Result(); err != nil || values[0] == nil {
				b.Fatal("no hit:", err)
			}
		}
	})
	b.Run("fenced", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if entries, err := f.store.Read(b.Context(), f.space, keys); err != nil || entries[0].Payload == nil {
				b.Fatal("no hit:", err)
			}
		}
	})
}

func BenchmarkNoChanges(b *testing.B) {
	standalone, cluster := dial(b, servertest.Redis(b).Addr), dialCluster(b, servertest.Cluster(b, servers.NoReplicas))
	b.Run("PING", func(b *testing.B) {
		for b.Loop() {
			must(b, standalone.Ping(b.Context()).Err())
		}
	})
	for name, client := range map[string]redis.UniversalClient{"standalone": standalone, "cluster": cluster} {
		b.Run(name, func(b *testing.B) {
			f := newFixture(b, client)
			f.invalidate(users(seven)...)
			cursor := f.wantLost("")
			b.ReportAllocs()
			for b.Loop() {
				if changes, err := f.store.Changes(b.Context(), f.space.Namespace, cursor); err != nil || changes.Lost {
					b.Fatal("lost:", err)
				}
			}
		})
	}
}
