// Package policy has the settings that can change at run time, and keeps a
// provider's answers so that loads need not wait for it.
package policy

import (
	"math/rand/v2"
	"time"
)

// Settings is a policy with nothing left to inherit. It never changes, so a
// flight keeps the one that it started with.
type Settings struct {
	Disabled, Memo, Coalesce           bool
	ProcessTTL, RedisTTL, NotFoundTTL  time.Duration
	ReadTimeout, StaleFor              time.Duration
	ProcessRamp, RedisRamp, ShadowRamp float64
}

// Caches reports whether either layer has a TTL.
func (s *Settings) Caches() bool { return s.ProcessTTL > 0 || s.RedisTTL > 0 }

// TTL returns how long an item may be fresh in a layer with the given TTL.
func (s *Settings) TTL(layer time.Duration, found bool) time.Duration {
	switch {
	case found:
		return layer
	case s.NotFoundTTL > 0:
		return min(layer, s.NotFoundTTL)
	default:
		return layer / 10
	}
}

// Jittered is [Settings.TTL] less up to a tenth, so that one batch does not
// expire at once.
func (s *Settings) Jittered(layer time.Duration, found bool) time.Duration {
	ttl := s.TTL(layer, found)
	return ttl - rand.N(ttl/10+1)
}
