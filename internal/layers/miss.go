package layers

import (
	"context"
	"slices"
	"time"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/coherence"
	"github.com/fanin-go/fanin/internal/values"
)

// A miss takes two steps, each a batch: Redis, and then the source. They have
// separate queues, so that a hit waits for no database, and the misses of several
// reads share a statement.
type (
	redisStep[K comparable, V any]  struct{ lane *lane[K, V] }
	sourceStep[K comparable, V any] struct{ lane *lane[K, V] }
)

// Run answers a batch's hits, and forwards its misses to the source.
func (s redisStep[K, V]) Run(b *batcher.Batch[K, Item[V]]) {
	ln := s.lane
	trip, flights := boarding(b, StageRedis)
	if len(flights) == 0 {
		return // Close has ended the batch
	}
	began := ln.Keeper.Crew.Now()
	stored, err := ln.Read(context.Background(), trip, flights[0].route.Policy.ReadTimeout, ln.partition, b.Keys())
	if !b.Land(nil) {
		return
	}
	results := make([]batcher.Result[Item[V]], len(b.Keys()))
	misses := make([]*flight[K, V], len(results))
	provenances := make([]Provenance, len(results))
	hits := make([]*flight[K, V], 0, len(flights))
	for _, f := range flights {
		p, item := f.route.Policy, &results[f.slot].Value
		if f.noWrite = err != nil; err != nil || !stored[f.slot].OK {
			misses[f.slot] = f
			continue
		}
		life := stored[f.slot].Life(p)
		if provenances[f.slot] = (Provenance{f.hold, began + life}); life <= 0 {
			*item, misses[f.slot] = ln.stale(stored[f.slot].Item, provenances[f.slot], p), f
			continue
		}
		*item, hits = stored[f.slot].Item, append(hits, f)
		item.Provenance = &provenances[f.slot]
		if ln.put(f, item); f.route.shadow {
			ln.Shadow(ln.partition, Served[K, V]{f.key, *item, p})
		}
		stored[f.slot].Unshared = item.Unshared
	}
	// Flights with different policies can share a key, and one's miss is then all's.
	hits = slices.DeleteFunc(hits, func(f *flight[K, V]) bool { return misses[f.slot] != nil })
	ln.Counters.RedisHits.Add(uint64(len(hits)))
	ln.retire(hits)
	if len(hits) == len(flights) {
		b.Answer(results)
		return
	}
	b.Forward(results, &ln.toSource, func(slot int) (load batcher.Load[K, Item[V]], missed bool) {
		switch f := misses[slot]; {
		case f == nil:
		case f.outage != nil:
			results[slot].Err = f.outage
		default:
			return batcher.Load[K, Item[V]]{Key: f.key, Alone: f.alone, Solo: !f.route.Policy.Coalesce}, true
		}
		return load, false
	})
}

// Run reads a batch from the source, answers it, and stores it in the layers.
func (s sourceStep[K, V]) Run(b *batcher.Batch[K, Item[V]]) {
	ln := s.lane
	trip, flights := boarding(b, StageSource)
	ln.fence(trip, flights)
	var (
		parts     *coherence.Parts
		followers int32
	)
	if len(flights) > 0 {
		parts = ln.NewParts(len(b.Keys()))
		defer parts.Release()
		followers = ln.track(flights, parts)
	}
	rows, err := ln.Source(b, trip, ln.partition, b.Keys(), b.Alone(), parts)
	// Some parts are known only after their read, so a follower may have joined after
	// one was invalidated. Nobody can join this second run.
	if parts.MayHaveMisled() && b.Err() == nil && ln.track(flights, nil) > followers {
		parts = ln.NewParts(len(b.Keys()))
		defer parts.Release()
		rows, err = ln.Source(b, trip, ln.partition, b.Keys(), b.Alone(), parts)
	}
	if !b.Land(err) {
		return
	}
	filling := ln.keep(flights, rows, parts)
	defer ln.retire(filling) // until then they can be joined, so a cold key is read once
	b.Answer(rows)
	ln.fill(trip, filling, rows)
}

// NewParts begins the record of what a fetch loads. Each of its keys is charged for
// all of that, so a larger batch widens to kinds sooner.
func (l *Layers[K, V]) NewParts(keys int) *coherence.Parts {
	const most, mostInAll = 1000, 10_000
	return l.Keeper.Holds.NewParts(max(10, min(most, mostInAll/keys)))
}

// boarding returns a batch's description and flights.
func boarding[K comparable, V any](b *batcher.Batch[K, Item[V]], stage string) (_ Trip, flights []*flight[K, V]) {
	trip := b.Trip()
	for slot, rider := range trip.Riders() {
		if flights == nil {
			flights = make([]*flight[K, V], 0, len(b.Keys()))
		}
		f := rider.(*flight[K, V])
		f.slot, flights = int32(slot), append(flights, f)
	}
	return Trip{stage, len(b.Keys()), b.Reason(), trip.Callers()}, flights
}

// fence takes the flights' tokens, which must happen before the source is read:
//
//  1. A reads v1 from the source.
//  2. B commits v2 and deletes the token.
//  3. A takes a new token, and stores v1 under it.
func (ln *lane[K, V]) fence(trip Trip, flights []*flight[K, V]) {
	var (
		unfenced []*flight[K, V]
		keys     []K
		keep     time.Duration
	)
	for _, f := range flights {
		if p := f.route.Policy; f.route.Redis && !f.noWrite && f.token == "" {
			unfenced, keys, keep = append(unfenced, f), append(keys, f.key), max(keep, p.RedisTTL+p.StaleFor)
		}
	}
	if len(keys) == 0 {
		return
	}
	tokens, err := ln.Fence(context.Background(), trip.as(StageRedis, len(keys)), unfenced[0].route.Policy.ReadTimeout, ln.partition, keys, keep)
	now := ln.Keeper.Crew.Now()
	for i, f := range unfenced {
		if f.noWrite = err != nil; i < len(tokens) {
			f.token, f.fenced = tokens[i], now
		}
	}
}

// keep gives rows their holds and puts them in the process layer. It returns the
// flights that go on to fill Redis, and retires the others.
func (ln *lane[K, V]) keep(flights []*flight[K, V], rows []batcher.Result[Item[V]], parts *coherence.Parts) (filling []*flight[K, V]) {
	if len(flights) == 0 {
		return nil
	}
	now, provenances := ln.Keeper.Crew.Now(), make([]Provenance, len(flights))
	composed, until := parts.Seal()
	if !composed {
		parts = nil
	}
	ended, mayStore := flights[:0], ln.MayStore() && parts.Valid()
	for i, f := range flights {
		if p, row := f.route.Policy, &rows[f.slot]; row.Err == nil && mayStore {
			item := &row.Value
			provenances[i] = Provenance{f.hold.With(parts), min(until, now+p.TTL(max(p.ProcessTTL, p.RedisTTL), item.Found))}
			item.Provenance = &provenances[i]
			if ln.put(f, item); f.route.shadow && !f.route.Redis && p.RedisTTL > 0 && !composed {
				ln.Shadow(ln.partition, Served[K, V]{f.key, *item, p})
			}
			// In Redis, a value would carry only its own tokens.
			if f.token != "" && !f.noWrite && !composed {
				item.Unshared, filling = false, append(filling, f)
				continue
			}
		}
		ended = append(ended, f)
	}
	ln.retire(ended)
	return filling
}

// put stores an item in the process layer, for no longer than its provenance
// allows, and notes in the item who else has it now.
func (ln *lane[K, V]) put(f *flight[K, V], item *Item[V]) {
	read := *item
	item.Unshared = item.Unshared && !f.route.Process && !f.route.shadow
	if !f.route.Process || f.noWrite {
		return
	}
	size := ln.valueSize(item.Value)
	if size > values.MaxBytes {
		ln.Counters.Oversized.Add(1)
		f.noWrite = true
		return
	}
	if read.Found && read.From == FromSource {
		value, err := ln.detach(read)
		if err != nil {
			return
		}
		item.Value, size = value, ln.valueSize(value)
	}
	p, now := f.route.Policy, ln.Keeper.Crew.Now()
	ttl := min(p.Jittered(p.ProcessTTL, item.Found), item.Provenance.Until-now)
	hold := item.Provenance.Hold
	ln.shelf.set(ln.partition, ln.Keys.Clone(f.key), *item, size+ln.keySize(f.key)+hold.PartsBytes(), ttl, Provenance{hold, now + ttl})
}

// detach returns a value that keeps no other of its batch alive.
func (l *Layers[K, V]) detach(item Item[V]) (V, error) {
	switch {
	case l.Copy != nil && !item.Unshared:
		return l.Copy(item.Value)
	case l.move != nil:
		return l.move(item.Value), nil
	}
	return item.Value, nil
}

func (ln *lane[K, V]) fill(trip Trip, flights []*flight[K, V], rows []batcher.Result[Item[V]]) {
	if len(flights) == 0 {
		return
	}
	fills := make([]Fill[K, V], len(flights))
	for i, f := range flights {
		fills[i] = Fill[K, V]{f.key, rows[f.slot].Value, f.route.Policy, f.token, ln.Keeper.Crew.Time(f.fenced)}
	}
	_ = ln.Fill(context.Background(), trip.as(StageFill, len(fills)), ln.partition, fills) // counted and logged
}
