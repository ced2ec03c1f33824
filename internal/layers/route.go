package layers

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/fanin-go/fanin/internal/policy"
)

// Route is the layers that one key uses.
type Route struct {
	Policy                 *policy.Settings
	Process, Redis, shadow bool
}

// Layered reports whether the key's flight is fenced, and so can be shared.
func (r Route) Layered() bool { return r.Process || r.Redis }

// Route returns a key's layers, for a scope that has caught up.
func (l *Layers[K, V]) Route(p *policy.Settings, partition string, key K) Route {
	if !l.Keys.Cacheable(key) || l.AwaitsRetry(partition, key) {
		return Route{Policy: p}
	}
	return Route{
		Policy:  p,
		Process: p.ProcessTTL > 0 && l.inCohort(processCohort, p.ProcessRamp, partition, key),
		Redis:   p.RedisTTL > 0 && l.inCohort(redisCohort, p.RedisRamp, partition, key),
		shadow:  l.Shadow != nil && l.inCohort(shadowCohort, p.ShadowRamp, partition, key),
	}
}

// AwaitsRetry reports whether Redis may still hold an invalidated value for key.
func (l *Layers[K, V]) AwaitsRetry(partition string, key K) bool {
	return l.Keeper.Retrying() && l.Keeper.AwaitsRetry(l.Kind, partition, string(l.Keys.AppendID(nil, &key)))
}

// Each ramp draws its own cohort.
const (
	processCohort = 'p'
	redisCohort   = 'r'
	shadowCohort  = 's'
)

func (l *Layers[K, V]) inCohort(cohort byte, ramp float64, partition string, key K) bool {
	return ramp >= 100 || ramp > 0 && l.rank(cohort, partition, key) < ramp*10_000
}

// rank places a key between zero and a million. It is part of the contract: the
// same on every instance and in every release.
func (l *Layers[K, V]) rank(cohort byte, partition string, key K) float64 {
	text := append(make([]byte, 0, 256), cohort)
	for _, field := range [...]string{l.Name, partition} {
		text = append(binary.AppendUvarint(text, uint64(len(field))), field...)
	}
	key = l.Keys.Fold(key)
	text = l.Keys.AppendArgs(append(l.Keys.AppendID(text, &key), ';'), &key)
	return float64(xxhash.Sum64(text) % 1_000_000)
}
