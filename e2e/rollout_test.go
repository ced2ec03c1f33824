package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/policyfile"
)

// startWithPolicy returns an instance, and a function that rewrites its policy file.
func (d *deployment) startWithPolicy(policy string) (*instance, func(string)) {
	path := filepath.Join(d.t.TempDir(), "policy.json")
	write := func(policy string) { must(0, os.WriteFile(path, []byte(policy), 0o600)) }
	write(policy)
	file := must(policyfile.Open(path))
	d.t.Cleanup(func() { file.Close() })
	return d.start("all", func(c *loaders.Config) { c.Policy = file }), write
}

func ramps(layers, shadow int) string {
	return fmt.Sprintf(`{"defaults": {"processRamp": %d, "redisRamp": %[1]d, "shadowRamp": %d}}`, layers, shadow)
}

func TestARollOutUnderLoadGivesNoWrongAnswer(t *testing.T) {
	d := deploy(t)
	in, setPolicy := d.startWithPolicy(`{"disabled": true}`)
	var want [20]string
	for i := range want {
		want[i] = in.feed(70_000+5*i, 5)
	}

	var done atomic.Bool
	var load sync.WaitGroup
	defer load.Wait()
	defer done.Store(true)
	for client := range 4 {
		load.Go(func() {
			for i := client; !done.Load(); i++ {
				wantIn(t, in.feed(70_000+5*(i%len(want)), 5), want[i%len(want)])
			}
		})
	}
	load.Go(func() {
		for version := 0; !done.Load(); version++ {
			name := fmt.Sprintf("version %d.", version)
			in.query(`mutation { renameUser(id: 61, name: %q) { id } }`, name)
			wantIn(t, in.name(61), name)
		}
	})

	// hitRate returns the percentage of the next 3,000 keys that a layer serves.
	hitRate := func() uint64 {
		hits := func(l loaders.LoaderStats) uint64 { return l.ProcessHits + l.RedisHits }
		all := func(l loaders.LoaderStats) uint64 { return hits(l) + l.SourceKeys }
		hitsBefore, allBefore := in.total(hits), in.total(all)
		servertest.Eventually(t, "more keys are loaded", func() bool { return in.total(all) > allBefore+3000 })
		return 100 * (in.total(hits) - hitsBefore) / (in.total(all) - allBefore)
	}
	for _, stage := range []struct {
		name, policy string
		reached      func() bool
	}{
		{"off", `{"disabled": true}`, func() bool { return hitRate() == 0 }},
		{"shadow", ramps(0, 100), func() bool {
			return hitRate() == 0 && in.total(func(l loaders.LoaderStats) uint64 { return l.Shadow.Match }) > 100
		}},
		{"10%", ramps(10, 0), func() bool { rate := hitRate(); return rate > 10 && rate < 50 }},
		{"100%", ramps(100, 0), func() bool { return hitRate() > 90 }},
		{"off again", `{"disabled": true}`, func() bool { return hitRate() == 0 }},
	} {
		setPolicy(stage.policy)
		servertest.Eventually(t, stage.name, stage.reached)
	}
}

func TestShadowValidationCatchesAWriteThatNobodyInvalidated(t *testing.T) {
	d := deploy(t)
	in, setPolicy := d.startWithPolicy(ramps(100, 0))
	in.name(71)
	d.unannounced(`update fanin_example.users set name = 'unannounced' where id = 71`)
	wantIn(t, in.name(71), "User 71")

	setPolicy(ramps(100, 100))
	servertest.Eventually(t, "the mismatch is counted and evicted", func() bool {
		return in.name(71) == "unannounced" && in.total(func(l loaders.LoaderStats) uint64 { return l.Shadow.Mismatch }) > 0
	})
}
