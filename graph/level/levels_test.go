package level_test

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/99designs/gqlgen/graphql"

	"github.com/fanin-go/fanin/graph/level"
)

func passOn(ctx context.Context, next graphql.Resolver) (any, error) { return next(ctx) }

func TestEachLevelIsOneBatch(t *testing.T) {
	for _, c := range []struct {
		name, query string
		loading     []string
		want        []int
	}{
		{"a chain", `{things(n:30){next{mustNext{label}}}}`, []string{"next", "mustNext", "label"}, []int{30, 30, 30}},
		{"nested lists", `{things(n:5){things(n:4){edges{node{label}}}}}`, []string{"things", "label"}, []int{1, 5, 60}},
		{"siblings", `{things(n:10){label a:label echo}}`, []string{"label", "echo"}, []int{30}},
		{"branches of unequal depth", `{things(n:10){label next{next{label}}}}`, []string{"label"}, []int{20}},
		{"several root fields", `{a:things(n:3){label} b:things(n:4){label} thing{label} word __typename}`, []string{"label", "word"}, []int{9}},
		{"many root fields", `{` + aliases(40, "thing{label}") + `}`, []string{"thing", "label"}, []int{40, 40}},
		{"a directive on plain fields", `{gadgets(n:20){name core{size}}}`, []string{"schema"}, []int{20, 20}},
		{"a directive of the query on plain fields", `{things(n:20){count @ask(tag:"ask")}}`, []string{"ask"}, []int{20}},
		{"methods", `{gadgets(n:20){slow}}`, []string{"slow"}, []int{20}},
		{"batch resolvers beside others", `{things(n:10){label peer{label}}}`, []string{"label", "peer"}, []int{11, 10}},
		{"mutations", `mutation{a:change{thing{things(n:5){label}}} b:change{thing{things(n:6){label}}}}`, []string{"label"}, []int{5, 6}},
	} {
		t.Run(c.name, func(t *testing.T) {
			inBubble(t, func(_ *testing.T, s *server) {
				steps := script{}
				for _, field := range c.loading {
					steps[field] = s.loads
				}
				for round := range 6 {
					if round == 3 {
						s.AroundFields(passOn)
					}
					s.unaided(steps, c.query)
					s.wantBatches(c.want...)
				}
			})
		})
	}
}

func TestARootFieldThatMiddlewareAnswersHoldsUpNoLevel(t *testing.T) {
	inBubble(t, func(_ *testing.T, s *server) {
		s.AroundRootFields(func(ctx context.Context, next graphql.RootResolver) graphql.Marshaler {
			if graphql.GetRootFieldContext(ctx).Field.Name == "word" {
				return graphql.Null
			}
			return next(ctx)
		})
		s.unaided(script{"label": s.loads}, `{things(n:5){label} word}`)
		s.wantBatches(5)
	})
}

func TestAVeryWideLevelParksABoundedNumberOfWorkers(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		var inside gauge
		s.unaided(script{"label": func(ctx context.Context, c call) {
			defer inside.enter()()
			s.loads(ctx, c)
		}}, `{things(n:6000){label}}`)
		// Each worker that comes back from a load may start one more.
		if keys := len(slices.Concat(s.batches.take()...)); keys != 6000 || inside.most > level.MaxParked+100 {
			t.Errorf("%d keys, and %d resolvers at once", keys, inside.most)
		}
	})
}

// gauge counts the calls that are inside something.
type gauge struct {
	mu        sync.Mutex // guards now and most
	now, most int
}

func (g *gauge) enter() (leave func()) {
	g.add(1)
	return func() { g.add(-1) }
}

func (g *gauge) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += n
	g.most = max(g.most, g.now)
}

// stayRunnable is what the scheduler sees of a goroutine that has been preempted.
func stayRunnable(d time.Duration) {
	for began := time.Now(); time.Since(began) < d; {
		runtime.Gosched()
	}
}

// wantWholeLevels runs on real time. The watchdog gives up on any worker after its
// longest stall, so a round that the machine held up for that long proves nothing.
func wantWholeLevels(t *testing.T, before step) {
	t.Helper()
	for judged, rounds := 0, 0; judged < 10; rounds++ {
		if rounds == 300 {
			t.Skip("the machine is too busy to tell a preempted worker from a blocked one")
		}
		s, began := newServer(t), time.Now()
		s.ask(script{"label": s.loads, "next": func(ctx context.Context, c call) {
			before(ctx, c)
			s.loads(ctx, c)
		}}, `{a:things(n:20){next{label}} b:things(n:5){next{label}}}`)
		if time.Since(began) < level.LongestStall {
			judged++
			s.wantBatches(25, 25)
		}
	}
}

func TestAPreemptedWorkerDoesNotSplitALevel(t *testing.T) {
	wantWholeLevels(t, func(_ context.Context, c call) {
		if c.key == 10 {
			stayRunnable(4 * time.Millisecond)
		}
	})
}

// keepBusy leaves the process no idle moment until the test ends.
func keepBusy(t *testing.T) {
	var stop atomic.Bool
	var others sync.WaitGroup
	t.Cleanup(func() {
		stop.Store(true)
		others.Wait()
	})
	for range 4 * runtime.GOMAXPROCS(0) {
		others.Go(func() {
			for !stop.Load() {
				runtime.Gosched()
			}
		})
	}
}

func TestLevelsAreWholeWithEveryCoreBusy(t *testing.T) {
	keepBusy(t)
	wantWholeLevels(t, func(context.Context, call) { runtime.Gosched() })
}
