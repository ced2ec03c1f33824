package faults

import (
	"strconv"
	"strings"
	"testing"
)

const (
	layersPackage    = "github.com/fanin-go/fanin/internal/layers"
	coherencePackage = "github.com/fanin-go/fanin/internal/coherence"
	loadersPackage   = "github.com/fanin-go/fanin/loaders"
	replicaPackage   = "github.com/fanin-go/fanin/internal/replica"
	storePackage     = "github.com/fanin-go/fanin/cache/redisstore"
	guardVariable    = "FAULTS_REMOVE"
)

// removals take one guard each out of a copy of the product. REMOVED stands for
// "this is the guard that the process was told to remove", so one build serves
// all, and OLD for the text that is replaced.
var removals = []struct{ name, pkg, old, new string }{
	{"token taken after the source read", storePackage,
		"\tvar pipe redis.Pipeliner\n\tswitch {\n", `
		if REMOVED {
			var keys []cache.Key
			for _, fill := range fills {
				keys = append(keys, fill.Key)
			}
			tokens, err := s.Fence(ctx, space, keys, 2*time.Hour)
			if err != nil {
				return err
			}
			for i := range fills {
				fills[i].Token = tokens[i]
			}
		}
		OLD`},
	{"log appended before the token is deleted", storePackage,
		"\tif err := s.exchange(ctx, namespace, deletes.requests, invalidating); err != nil {\n", `
		if REMOVED {
			log := logKey(namespace)
			for _, entry := range encodeEntries(targets) {
				if err := s.exchange(ctx, namespace, []request{{cmd: newAppend(ctx, log, entry), key: log}}, invalidating); err != nil {
					return err
				}
			}
			return s.exchange(ctx, namespace, deletes.requests, invalidating)
		}
		OLD`},
	{"revoked flight stores in the process layer", layersPackage,
		"ttl, Provenance{hold, now + ttl})", `ttl, func() Provenance {
			if REMOVED && !f.hold.Valid() {
				return Provenance{ln.Keeper.Holds.Take(ln.kind, ln.partition, ln.Keys.AppendID(nil, &f.key)), now + ttl}
			}
			return Provenance{hold, now + ttl}
		}())`},
	{"flights survive an invalidation", layersPackage,
		"older.hold.Valid()", "(REMOVED || OLD)"},
	{"token chosen by the client", storePackage,
		`nonce .. now[1] .. '.' .. now[2] .. ' ' .. math.random()`, "` + choose(REMOVED, `nonce`, `OLD`) + `"},
	{"absent token counts as a match", storePackage,
		"ok && by.made(token) && f.seal == common.with(token)", `ok && REMOVED && token == "" || OLD`},
	{"running catch-up is shared", coherencePackage,
		"\treturn log.schedule()\n", `
		if REMOVED && log.running && log.next == nil {
			return scheduled.(*logRead)
		}
		scheduled = log.schedule()
		OLD`},
	{"lost log goes unnoticed", coherencePackage,
		"if changes.Lost {", "if changes.Lost && !REMOVED {"},
	{"primary's identity goes unchecked", storePackage,
		"\ts.refusal = s.adopt(client)\n", "s.skipPrimaryCheck = REMOVED\nOLD"},
	{"full Redis keeps its log", storePackage,
		"s.exchange(ctx, namespace, deletion(ctx, log), invalidating) == nil", "(REMOVED || OLD)"},
	{leaseGuard, storePackage,
		"lease != nil && !allMoved(requests)", "!REMOVED && OLD"},

	{"derived: dependants outlive a token", coherencePackage,
		"l.whole.dead.Store(true)", "if !REMOVED { OLD }"},
	{"derived: a part's kind goes unchecked", coherencePackage,
		"kind.token.dead.Load() ||", "!REMOVED && OLD"},
	{"derived: a part's parts are left out", coherencePackage,
		"p.merge(hold.parts)", "if !REMOVED { OLD }"},
	{"derived: a widened kind goes unchecked", coherencePackage,
		"kind.wide && kind.token.of.changed.Load() > p.since", "!REMOVED && OLD"},
	{"derived: a late dependency is trusted", coherencePackage,
		"kind.changed.Load() > p.since ||", "!REMOVED && OLD"},
	{"derived: a follower ignores the parts", layersPackage,
		"older.parts.Valid()", "(REMOVED || OLD)"},
	{"derived: no second run for late followers", layersPackage,
		"parts.MayHaveMisled()", "!REMOVED && OLD"},
	{"derived: values with parts go to Redis", layersPackage,
		"!f.noWrite && !composed", "!f.noWrite && (REMOVED || !composed)"},
	{holdGuard, loadersPackage,
		"if fetch.parts.Spoil(); !l.caches()", "if REMOVED && !l.caches() { return }\nOLD"},
	{"derived: a shared call skips the log", loadersPackage,
		"(c.current || !c.caughtUp())", "(c.current || !REMOVED && !c.caughtUp())"},

	{"replica: replay goes unchecked", replicaPackage,
		"case !reached:", "case !reached && !REMOVED:"},
	{"replica: a question that was sent is shared", replicaPackage,
		"\tat, err := p.questions.Next(ctx)\n", `
		if REMOVED {
			at, err, _ := running.Do("", func() (any, error) { return p.ask() })
			if err != nil {
				return nil, noPosition
			}
			return at.(*position), nil
		}
		OLD`},
	{"replica: the flushed position is used", replicaPackage,
		"\tat.lsn = recordEnd(at.lsn, pageSize)\n", "if REMOVED { at.lsn = at.flushed }\nOLD"},
	{snapshotGuard, replicaPackage,
		"batch.Queue(beginSQL)", `batch.Queue(choose(REMOVED, "begin isolation level repeatable read", beginSQL))`},
}

// snapshotGuard matters only if replay arrives in the microseconds between a check's
// snapshot and its answer. So some of its checks come early and stall there, and a run
// that keeps the guard shows that the stall alone does no harm.
const snapshotGuard, onlyStalls = "replica: the check fixes the snapshot", "nothing removed, and checks stall"

var stalls = "(removed == " + strconv.Quote(snapshotGuard) + " || removed == " + strconv.Quote(onlyStalls) + ")"

// leaseGuard matters only where there is failover.
const leaseGuard = "primary is trusted without a lease"

const holdGuard = "derived: a part without a hold is ignored"

const removalDeclarations = `import "os"
	import "golang.org/x/sync/singleflight"
	var running singleflight.Group
	var removed = os.Getenv("` + guardVariable + `")
	var scheduled any
	func choose(first bool, a, b string) string {
		if first {
			return a
		}
		return b
	}`

func TestHistoryShowsEachRemovedGuard(t *testing.T) {
	patches := []patch{
		{storePackage, "const mintSource", "var mintSource", removalDeclarations},
		// The check before the read has a twin after it.
		{loadersPackage, "from == timeless:", "from == timeless || removed == " + strconv.Quote(holdGuard) + " && !l.caches():", removalDeclarations},
		{replicaPackage, "s.await(ctx, at.lsn)", "if !" + stalls + " || at.lsn/8%4 != 0 { s.await(ctx, at.lsn) }", removalDeclarations},
		{replicaPackage, "batch.Queue(checkSQL)",
			"batch.Queue(checkSQL + choose(" + stalls + ` && l.replayed.Load() < l.at.lsn, " from pg_sleep(0.02)", ""))`, removalDeclarations},
	}
	for _, r := range removals {
		expand := strings.NewReplacer("REMOVED", "(removed == "+strconv.Quote(r.name)+")", "OLD", r.old)
		patches = append(patches, patch{r.pkg, r.old, expand.Replace(r.new), removalDeclarations})
	}
	program := buildWith(t, patches) // always, so that a change which breaks a patch shows
	if !*guards {
		t.Skip("the patches build; running them needs -guards")
	}
	without := func(guard string) build {
		env := []string{guardVariable + "=" + guard}
		return build{program, [instances][]string{env, env, env}}
	}

	for _, r := range removals {
		b := without(r.name)
		if r.name == leaseGuard {
			t.Run(r.name+" on Sentinel", func(t *testing.T) { expectStale(t, startSentinel(t, b).fleet) })
			t.Run(r.name+" on Cluster", func(t *testing.T) { expectStale(t, startCluster(t, b).fleet) })
		} else {
			t.Run(r.name, func(t *testing.T) { expectStale(t, startFleet(t, b)) })
		}
	}
	for _, control := range []string{"nothing removed", onlyStalls} {
		t.Run(control, func(t *testing.T) { must(t, startFleet(t, without(control)).round(true)) })
	}
}

func expectStale(t *testing.T, f *fleet) {
	for round := range 5 {
		if err := f.round(round > 0 && f.redis != nil); err != nil {
			t.Logf("after %d operations: %v", f.operations(), err)
			if !strings.Contains(err.Error(), errStale.Error()) {
				t.Error("that is not a stale read")
			}
			return
		}
	}
	t.Errorf("no stale read in %d operations", f.operations())
}
