// Package coherence keeps a process in step with every instance's invalidations.
// It owns the holds, the reads of the log, the retries of invalidations, and the
// breaker in front of the store. It knows nothing of keys' and values' types.
package coherence

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/work"
)

// Config is a group's settings.
type Config struct {
	Store                                   cache.Store // or nil
	Namespace                               string
	MaxStaleness, ReadTimeout, WriteTimeout time.Duration
}

// Keeper keeps one group coherent.
type Keeper struct {
	Config
	Crew  *work.Crew
	Holds *Holds

	breaker breaker
	health  health
	log     log
	retries retries
}

// New returns a keeper that has not yet read the log.
func New(crew *work.Crew, config Config) *Keeper {
	k := &Keeper{Config: config, Crew: crew, Holds: NewHolds()}
	k.breaker.init(crew.Logger, config.ReadTimeout)
	k.log.keeper = k
	return k
}

// Invalidate sends targets to the store, or queues them for a retry. It drops the
// local copies last. Otherwise a load could bring the old value back from Redis,
// which matters when the log cannot be written.
func (k *Keeper) Invalidate(ctx context.Context, targets []cache.Target) error {
	k.Crew.Begin()
	defer k.Crew.Finish()
	k.retries.asked.Add(uint64(len(targets)))
	unsent, err := k.send(context.WithoutCancel(ctx), targets)
	if err != nil {
		k.retryLater(unsent)
		k.Crew.Logger.Warn("fanin: an invalidation did not reach the store", "error", err)
		err = fmt.Errorf("fanin: the invalidation did not reach the store, so other instances may serve old data until a retry does: %w", err)
	}
	k.Holds.Drop(targets)
	return err
}

// send gives targets to the store. It goes round the breaker: a write is worth
// its deadline.
func (k *Keeper) send(ctx context.Context, targets []cache.Target) (unsent []cache.Target, err error) {
	for k.Store != nil && len(targets) > 0 {
		chunk := slices.Clone(targets[:min(len(targets), 1000)]) // a late call may outlive the caller's slice
		if _, err := work.Await(ctx, k.Crew, k.WriteTimeout, func(ctx context.Context) (none struct{}, err error) {
			return none, k.Store.Invalidate(ctx, k.Namespace, chunk)
		}); err != nil {
			return targets, err
		}
		targets = targets[len(chunk):]
	}
	return nil, nil
}

// Stats has the fields of loaders.LogStats.
type Stats struct {
	Reads, Errors, Applied, Resets     uint64
	AgeMs                              *float64
	Invalidations, FailedInvalidations uint64
	PendingInvalidations               int
}

// Stats returns a snapshot of the log and the retries.
func (k *Keeper) Stats() Stats {
	log, retries := &k.log, &k.retries
	return Stats{
		log.reads.Load(), log.failures.Load(), log.applied.Load(), log.resets.Load(), log.ageMs(),
		retries.asked.Load(), retries.failed.Load(), int(retries.size.Load()),
	}
}
