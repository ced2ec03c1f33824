package level_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/graph/level"
)

func TestResolversThatBlockElsewhereOverlapOnTheFirstRequest(t *testing.T) {
	for field, query := range map[string]string{
		"label":  `{things(n:20){label}}`,
		"echo":   `{thing{` + aliases(20, "echo") + `}}`,
		"thing":  `{` + aliases(20, "thing{id}") + `}`,
		"method": `{gadgets(n:20){method}}`,
		"schema": `{gadgets(n:20){name}}`,
		"found":  `{gadgets(n:20){found{id}}}`,
		"peer":   `{thing{` + aliases(20, "peer{id}") + `}}`,
	} {
		t.Run(field, func(t *testing.T) {
			inBubble(t, func(_ *testing.T, s *server) { s.ask(script{field: meet(20)}, query) })
		})
	}
}

func TestAFieldThatIsKnownToBlockWaitsForNoWatchdog(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		const call50 = 50 * time.Millisecond
		for _, within := range []time.Duration{call50 + 2*time.Millisecond, call50} {
			began := time.Now()
			s.ask(script{"label": func(context.Context, call) { time.Sleep(call50) }}, `{things(n:60){label}}`)
			if took := time.Since(began); took > within {
				t.Errorf("took %v of the bubble's time, want %v", took, within)
			}
		}
	})
}

func TestResolversThatComputeRunBesideEachOther(t *testing.T) {
	var arrived atomic.Int32
	newServer(t).ask(script{"label": func(context.Context, call) {
		for arrived.Add(1); arrived.Load() < 4; {
			runtime.Gosched()
		}
	}}, `{things(n:4){label}}`)
}

func TestAMutexHeldAcrossALoadDoesNotDeadlock(t *testing.T) {
	for _, limit := range []int32{0, 2} {
		s := newServer(t) // a bubble's clock stands still while a goroutine waits for a mutex
		level.SetWorkerLimit(s.schema, limit)
		var mu sync.Mutex
		locked := func(ctx context.Context, c call) {
			mu.Lock()
			defer mu.Unlock()
			s.loads(ctx, c)
		}
		s.ask(script{"label": locked, "peer": locked}, `{things(n:4){label peer{id}}}`)
		if keys := len(slices.Concat(s.batches.take()...)); keys < 5 {
			t.Errorf("fetched %d keys", keys)
		}
	}
}

func TestLoadsFromAResolversOwnGoroutinesDoNotDeadlock(t *testing.T) {
	for _, n := range []int{1, 5} {
		inBubble(t, func(t *testing.T, s *server) {
			for range 3 {
				s.ask(script{"label": s.loads, "next": func(ctx context.Context, c call) {
					var own sync.WaitGroup
					for range n {
						own.Go(func() { s.loads(ctx, c) })
					}
					own.Wait()
					s.loads(ctx, c)
				}}, `{things(n:10){next{label}}}`)
				if keys := len(slices.Concat(s.batches.take()...)); keys != 10*(n+2) {
					t.Errorf("%d goroutines each: fetched %d keys", n, keys)
				}
			}
		})
	}
}

func TestASlowFieldDoesNotHoldUpItsSiblingsChildren(t *testing.T) {
	for _, query := range []string{
		`{things(n:3){label next{mustNext{echo}}}}`,
		`{things(n:3){next{mustNext{echo}} label}}`,
		`{word things(n:3){next{peer{echo}}}}`,
		`{things(n:3){rank next{mustNext{echo}}}}`,
	} {
		inBubble(t, func(_ *testing.T, s *server) {
			wait, open := gate()
			s.ask(script{"label": wait, "word": wait, "rank": wait, "next": s.loads, "mustNext": s.loads, "echo": open}, query)
			if strings.Contains(query, "peer") {
				s.wantBatches(3)
			} else {
				s.wantBatches(3, 3)
			}
		})
	}
}

func TestOnABusyProcessALevelStopsWaitingForAFieldThatKeepsBlocking(t *testing.T) {
	keepBusy(t)
	for _, slow := range []string{"label", "rank"} {
		inBubble(t, func(t *testing.T, s *server) {
			var began time.Time
			var waited time.Duration
			s.fetching = func(context.Context) { waited = time.Since(began) }
			for range 16 { // one run in four is timed
				began = time.Now()
				s.ask(script{slow: func(context.Context, call) { time.Sleep(time.Second) }, "next": s.loads}, `{things(n:10){`+slow+` next{id}}}`)
				s.wantBatches(10)
				if waited > 2*level.LongestStall {
					t.Errorf("beside %s, the loads waited %v", slow, waited)
				}
			}
			if waited > level.LongestStall/10 {
				t.Errorf("beside %s, the loads still wait %v", slow, waited)
			}
		})
	}
}

func TestASlowSourceDoesNotHoldUpAnotherLoadersChildren(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		slow := newServer(t)
		wait, open := gate()
		slow.fetching = func(ctx context.Context) { wait(ctx, call{}) }
		s.unaided(script{"label": slow.loads, "next": s.loads, "mustNext": s.loads, "echo": open}, `{things(n:3){label next{mustNext{echo}}}}`)
		s.wantBatches(3, 3)
		slow.wantBatches(3)
	})
}

func TestWorkerLimitIsKeptAndUsedInFull(t *testing.T) {
	for _, fields := range []string{`label`, `label a:label b:label`, `next{label a:label}`, `a:next{label} b:next{label}`} {
		inBubble(t, func(t *testing.T, s *server) {
			level.SetWorkerLimit(s.schema, 4)
			var mu sync.Mutex // guards inside
			inside := map[int]int{}
			count := func(key, n int) {
				mu.Lock()
				defer mu.Unlock()
				if inside[key] += n; inside[key] == 0 {
					delete(inside, key)
				}
				if len(inside) > 4 {
					t.Errorf("{%s}: %d items are running", fields, len(inside))
				}
			}
			began := time.Now()
			s.ask(script{"label": func(_ context.Context, c call) {
				count(c.key, 1)
				time.Sleep(time.Second)
				count(c.key, -1)
			}}, `{things(n:40){`+fields+`}}`)
			if turns := time.Since(began) / time.Second; turns != 10 {
				t.Errorf("{%s}: 40 items took %d turns, at 4 a turn", fields, turns)
			}
		})
	}
}

func TestWorkerLimitDoesNotCountThoseThatWaitForALoad(t *testing.T) {
	inBubble(t, func(_ *testing.T, s *server) {
		level.SetWorkerLimit(s.schema, 2)
		s.unaided(script{"next": s.loads, "label": s.loads}, `{things(n:8){things(n:8){next{peer{label}}}}}`)
		s.wantBatches(64, 64)
	})
}

func TestCancellationEndsEveryWait(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		ctx, cancel := context.WithCancel(t.Context())
		s.fetching = func(ctx context.Context) { cancel(); <-ctx.Done() }
		var cancelled atomic.Int32
		load := func(ctx context.Context, _ call) {
			if _, err := s.loader.Load(ctx, newKey()); errors.Is(err, context.Canceled) {
				cancelled.Add(1)
			}
		}
		began := time.Now()
		s.start(ctx, script{"next": load, "peer": load, "label": load}, `{things(n:10){peer{id} next{label}}}`, nil)()
		if n := cancelled.Load(); n != 21 || time.Since(began) > 0 {
			t.Errorf("%d of 21 loads were cancelled, after %v", n, time.Since(began))
		}
	})
}

func TestGoexitFailsOnlyItsField(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		// The first resolver is on the request's goroutine, which no executor could keep.
		response := s.start(t.Context(), script{"label": func(ctx context.Context, c call) {
			if s.loads(ctx, c); c.key == 1 {
				runtime.Goexit()
			}
		}}, `{things(n:3){label}}`, nil)()
		if want := `{"things":[{"label":"label"},{"label":null},{"label":"label"}]}`; string(response.Data) != want {
			t.Errorf("data = %s", response.Data)
		}
		if errs := response.Errors; len(errs) != 1 || errs[0].Path.String() != "things[1].label" {
			t.Errorf("errors = %v", errs)
		}
	})
}

func TestGoexitOnTheRequestsGoroutineLeavesNoWorkerBehind(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		exited := make(chan struct{})
		go func() {
			defer close(exited)
			s.ask(script{"label": func(ctx context.Context, _ call) {
				if _, _ = s.loader.Load(ctx, newKey()); strings.HasPrefix(pathOf(ctx), "things[0]") {
					runtime.Goexit()
				}
			}}, `{things(n:3){label}}`)
			t.Error("the request's goroutine went on")
		}()
		<-exited
	})
}

func TestWithoutAPanicHandlerAWorkersPanicReachesTheRequest(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		level.OmitPanicHandler(s.schema)
		defer func() {
			if cause := recover(); cause != "broken" {
				t.Errorf("recovered %v", cause)
			}
		}()
		s.ask(script{"label": func(ctx context.Context, c call) {
			if s.loads(ctx, c); c.key == 1 {
				panic("broken")
			}
		}}, `{things(n:3){label}}`)
	})
}

func TestThunksAreSentWhoeverWaitsForThem(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		thunks := make([]func() (int, error), 5)
		ask := func(ctx context.Context, c call) { thunks[c.key] = s.loader.LoadThunk(ctx, newKey()) }
		wait := func(_ context.Context, c call) {
			if _, err := thunks[c.key](); err != nil {
				t.Error(err)
			}
		}
		s.unaided(script{"next": ask, "label": s.loads}, `{things(n:5){next{label}}}`) // nobody
		s.wantBatches(10)
		s.ask(script{"next": ask, "label": wait}, `{things(n:5){next{label}}}`) // a child
		s.wantBatches(5)
	})
}

func TestNoGoroutineOrTimerOutlivesAnOperation(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		steps := script{"next": s.loads, "echo": func(context.Context, call) { time.Sleep(time.Second) }, "label": func(ctx context.Context, _ call) {
			s.loader.LoadThunk(ctx, newKey())
		}}
		for _, query := range []string{`{things(n:9){label}}`, `{things(n:9){echo next{peer{label}}}}`, `{things(n:9){next{id}}}`} {
			var op level.Operation
			steps["things"] = func(ctx context.Context, _ call) { op = level.OperationOf(ctx) }
			s.ask(steps, query)
			synctest.Wait()
			if left := op.Leftovers(); left != "" {
				t.Errorf("%s left %s", query, left)
			}
		}
	})
}

func TestAContextStillLoadsAfterItsOperation(t *testing.T) {
	inBubble(t, func(_ *testing.T, s *server) {
		var kept context.Context
		s.ask(script{"label": func(ctx context.Context, _ call) { kept = ctx }}, `{thing{label}}`)
		s.loads(kept, call{})
	})
}
