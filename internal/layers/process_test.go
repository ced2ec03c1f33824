package layers

import (
	"hash/maphash"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/coherence"
)

func put(p *Process, s *shelf[string, int], kind, partition, id string, ttl time.Duration) coherence.Hold {
	hold := p.holds.Take(p.holds.Kind(kind), partition, []byte(id))
	defer p.holds.Release(hold)
	s.set(partition, id, Item[int]{Value: 1, Found: true}, 0, ttl, Provenance{Hold: hold})
	return hold
}

func has(s *shelf[string, int], partition, id string) bool {
	_, ok := s.get(partition, id, time.Hour)
	return ok
}

func TestDropReachesOnlyItsTarget(t *testing.T) {
	for _, test := range []struct {
		target cache.Target
		kept   [4]bool
	}{
		{cache.Target{Level: cache.Entity, Name: "user", ID: "1"}, [4]bool{false, false, true, true}},
		{cache.Target{Level: cache.Kind, Name: "user"}, [4]bool{false, false, false, true}},
		{cache.Target{Level: cache.Partition, Name: "a"}, [4]bool{false, true, false, false}},
		{cache.Target{Level: cache.Partition, Name: "user"}, [4]bool{true, true, true, true}},
	} {
		p := NewProcess(1<<20, coherence.NewHolds())
		users, orgs := &shelf[string, int]{p, maphash.MakeSeed()}, &shelf[string, int]{p, maphash.MakeSeed()}
		put(p, users, "user", "a", "1", time.Hour)
		put(p, users, "user", "b", "1", time.Hour)
		put(p, users, "user", "a", "2", time.Hour)
		put(p, orgs, "org", "a", "1", time.Hour)
		p.holds.Drop([]cache.Target{test.target})
		if got := [4]bool{has(users, "a", "1"), has(users, "b", "1"), has(users, "a", "2"), has(orgs, "a", "1")}; got != test.kept {
			t.Errorf("after %+v: kept %v, want %v", test.target, got, test.kept)
		}
		p.Close()
	}
}

func TestValuesEndWithTheirTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewProcess(1<<20, coherence.NewHolds())
		defer p.Close()
		s := &shelf[string, int]{p, maphash.MakeSeed()}
		put(p, s, "user", "", "spent", 0)
		put(p, s, "user", "", "1", time.Minute)
		time.Sleep(59 * time.Second)
		if _, ok := s.get("", "1", 30*time.Second); ok || !has(s, "", "1") || has(s, "", "spent") {
			t.Error("want only the value with life left, and only for a reader who accepts its age")
		}
		time.Sleep(time.Second)
		if has(s, "", "1") {
			t.Error("the value outlived its TTL")
		}
	})
}

func TestTokensLastOnlyAsLongAsTheirValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewProcess(64<<10, coherence.NewHolds())
		defer p.Close()
		s := &shelf[string, int]{p, maphash.MakeSeed()}
		var holds []coherence.Hold
		for i := range 5000 {
			id := strconv.Itoa(i / 2) // every value is replaced once
			holds = append(holds, put(p, s, "user", id, id, time.Minute))
			if i%7 == 0 {
				p.holds.Drop([]cache.Target{{Level: cache.Entity, Name: "user", ID: id}})
			}
		}
		synctest.Wait()
		p.values.CleanUp()
		if entries, bytes, limit := p.Usage(); entries == 0 || bytes > limit {
			t.Errorf("%d entries in %d bytes, with a bound of %d", entries, bytes, limit)
		}
		synctest.Sleep(time.Hour)
		if slices.ContainsFunc(holds, coherence.Hold.Valid) {
			t.Error("a token is left")
		}
	})
}
