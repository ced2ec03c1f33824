package process

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/cache"
)

func put(p *Layer, s *Shelf[string, int], kind, partition, id string, ttl time.Duration) {
	hold := p.Hold(kind, partition, []byte(id))
	defer p.Release(hold)
	s.Set(partition, id, Item[int]{Value: 1, Found: true}, 0, ttl, hold)
}

func has(s *Shelf[string, int], partition, id string) bool {
	_, ok := s.Get(partition, id, time.Hour)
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
		p := NewLayer(1 << 20)
		users, orgs := NewShelf[string, int](p), NewShelf[string, int](p)
		put(p, users, "user", "a", "1", time.Hour)
		put(p, users, "user", "b", "1", time.Hour)
		put(p, users, "user", "a", "2", time.Hour)
		put(p, orgs, "org", "a", "1", time.Hour)
		p.Drop([]cache.Target{test.target})
		if got := [4]bool{has(users, "a", "1"), has(users, "b", "1"), has(users, "a", "2"), has(orgs, "a", "1")}; got != test.kept {
			t.Errorf("after %+v: kept %v, want %v", test.target, got, test.kept)
		}
		p.Close()
	}
}

func TestValuesEndWithTheirTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewLayer(1 << 20)
		defer p.Close()
		s := NewShelf[string, int](p)
		put(p, s, "user", "", "spent", 0)
		put(p, s, "user", "", "1", time.Minute)
		time.Sleep(59 * time.Second)
		if _, ok := s.Get("", "1", 30*time.Second); ok || !has(s, "", "1") || has(s, "", "spent") {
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
		p := NewLayer(64 << 10)
		defer p.Close()
		s := NewShelf[string, int](p)
		for i := range 5000 {
			id := strconv.Itoa(i / 2) // every value is replaced once
			put(p, s, "user", id, id, time.Minute)
			if i%7 == 0 {
				p.Drop([]cache.Target{{Level: cache.Entity, Name: "user", ID: id}})
			}
		}
		synctest.Wait()
		p.values.CleanUp()
		if entries, bytes, limit := p.Usage(); entries == 0 || bytes > limit {
			t.Errorf("%d entries in %d bytes, with a bound of %d", entries, bytes, limit)
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		p.tokens.mu.Lock()
		defer p.tokens.mu.Unlock()
		if left := len(p.tokens.entities) + len(p.tokens.wide); left != 0 {
			t.Errorf("%d tokens are left", left)
		}
	})
}
