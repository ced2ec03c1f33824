package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
	"github.com/fanin-go/fanin/e2e/bench/internal/schema"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// scaleWorkloads measure fanin against itself. Their source makes rows up, so
// that they show fanin's growth and not the database's.
func scaleWorkloads() []workload {
	const tenth = "a tenth of the size"
	tenfold := func(name, title string, size int64, job func(size int64) error) workload {
		runner := func(size int64) measure.Runner { return measure.Timed(1, func(int) error { return job(size) }) }
		subject := reference("fanin", runner(size))
		subject.Role = measure.Subject
		return workload{
			name: "scale/" + name, title: title,
			targets: []measure.Target{measure.TimeWithin(12, tenth), measure.BytesWithin(12, tenth)},
			contenders: func(*rig) ([]measure.Contender, error) {
				return []measure.Contender{subject, reference(tenth, runner(size/10))}, nil
			},
		}
	}
	heap := func(name, title string, entries int64, nameBytes int) workload {
		return workload{
			name: "heap/" + name, title: title, metric: measure.HeapRatio,
			targets: []measure.Target{measure.HeapWithin(1.3)}, contenders: fullLayer(entries, nameBytes),
		}
	}
	return []workload{
		tenfold("keys", "100,000 keys in one call", 100_000, manyKeys),
		tenfold("clients", "10,000 concurrent scopes, which load five keys in turn", 10_000, manyClients),
		tenfold("entries", "Filling the process layer with 100,000 entries, and reading them back", 100_000, manyEntries),
		heap("small", "A process layer that is full with over a million entries", 1_150_000, shortName),
		heap("large", "A process layer that is full with values of 100 KiB", 2000, 100<<10),
	}
}

// synthetic is a group with one loader, whose rows are made up.
type synthetic struct {
	group *loaders.Group
	users *loaders.Loader[int64, *schema.User]
}

// withSynthetic calls use, and closes the group. No bytes means no process layer.
func withSynthetic(bytes int64, nameBytes int, use func(synthetic) error) error {
	group, err := loaders.NewGroup(loaders.Config{ProcessBytes: bytes})
	if err != nil {
		return err
	}
	options := loaders.Options{Share: loaders.Public}
	if bytes > 0 {
		options.ProcessTTL = processTTL
	}
	users := loaders.New(group, "user", loaders.Func(func(_ context.Context, ids []int64) (map[int64]*schema.User, error) {
		found := make(map[int64]*schema.User, len(ids))
		for _, id := range ids {
			found[id] = &schema.User{ID: id, Name: strings.Repeat("n", nameBytes), Email: "user" + decimal(id) + "@example.com"}
		}
		return found, nil
	}), options)
	return errors.Join(use(synthetic{group, users}), group.Close(context.Background()))
}

// load loads n users, in scopes of at most perScope keys.
func (s synthetic) load(n, perScope int64) error {
	for after := int64(0); after < n; after += perScope {
		ctx, done := reqscope.Open(context.Background())
		ids := sequence(after, min(perScope, n-after))
		users, errs := s.users.LoadMany(ctx, ids)
		done()
		err := errors.Join(errs...)
		for i, id := range ids {
			if err := hit(id, users[i], err); err != nil {
				return err
			}
		}
	}
	return nil
}

const (
	shortName = 12
	pageSize  = 500
	roomy     = 1 << 30
)

func manyKeys(n int64) error {
	return withSynthetic(0, shortName, func(s synthetic) error { return s.load(n, n) })
}

func manyEntries(n int64) error {
	return withSynthetic(roomy, shortName, func(s synthetic) error {
		return errors.Join(s.load(n, pageSize), s.load(n, pageSize))
	})
}

func manyClients(n int64) error {
	const levels = 5
	return withSynthetic(0, shortName, func(s synthetic) error {
		var clients errgroup.Group
		for client := range n {
			clients.Go(func() error {
				ctx, done := reqscope.Open(context.Background())
				defer done()
				for _, id := range sequence(client*levels, levels) {
					user, err := s.users.Load(ctx, id)
					if err := hit(id, user, err); err != nil {
						return err
					}
				}
				return nil
			})
		}
		return clients.Wait()
	})
}

// fullLayer sizes a process layer for about the given entries, loads twice as
// many so that it evicts, and weighs the heap.
func fullLayer(entries int64, nameBytes int) func(*rig) ([]measure.Contender, error) {
	var note string
	run := func(int, time.Duration) (result measure.Run, err error) {
		var configured int64
		err = withSynthetic(roomy, nameBytes, func(s synthetic) error {
			const sample = 10 // one entry in this many
			empty := settledHeap()
			err := s.load(entries/sample, pageSize)
			configured = int64(settledHeap().HeapAlloc-empty.HeapAlloc) * sample
			return err
		})
		if err != nil {
			return result, err
		}
		before := settledHeap()
		err = withSynthetic(configured, nameBytes, func(s synthetic) error {
			err := s.load(2*entries, pageSize)
			after := settledHeap()
			result.Ratio = float64(after.HeapAlloc-before.HeapAlloc) / float64(configured)
			note = fmt.Sprintf("%d entries in %d MiB configured; %d MiB of live objects, in %d MiB of spans", s.group.Stats().Memory.Entries,
				configured>>20, (after.HeapAlloc-before.HeapAlloc)>>20, (after.HeapInuse-before.HeapInuse)>>20)
			return err
		})
		result.Ops = 1
		return result, err
	}
	return func(*rig) ([]measure.Contender, error) {
		subject := reference("fanin", measure.Runner{Run: run, Watch: func() func() []string {
			return func() []string { return []string{note} }
		}})
		subject.Role = measure.Subject
		return []measure.Contender{subject}, nil
	}
}

// settledHeap collects twice, since pools keep their contents for one cycle.
func settledHeap() (stats runtime.MemStats) {
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}
