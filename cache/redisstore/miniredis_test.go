package redisstore

import (
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
)

// onMiniredis gives a server whose clock stands still until the test sets it.
func onMiniredis(t *testing.T) (*fixture, *miniredis.Miniredis, time.Time) {
	server, start := miniredis.RunT(t), time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	server.SetTime(start)
	return newFixture(t, dial(t, server.Addr()), SkipPrimaryCheck()), server, start
}

func TestMiniredisWorksWithoutThePrimaryCheck(t *testing.T) {
	f, _, _ := onMiniredis(t)
	cursor := f.wantLost("")
	f.cache(ids(10)...)
	f.invalidate(users(seven)...)
	f.wantHits(9, ids(10)...)
	f.wantChanges(cursor, users(seven)...)

	_, err := New(f.client).Read(t.Context(), f.space, ids(1))
	wantError(t, err, "INFO replication", "SkipPrimaryCheck")
}

func TestAgeFollowsTheServersClock(t *testing.T) {
	f, server, start := onMiniredis(t)
	fills := f.fence(seven)
	fills[0].Waited = time.Second
	f.fill(fills)
	for now, want := range map[time.Duration]time.Duration{time.Minute: 59 * time.Second, -time.Hour: 0} {
		server.SetTime(start.Add(now))
		if age := f.read(seven)[0].Age; age != want {
			t.Errorf("%v after the fence the age is %v, want %v", now, age, want)
		}
	}
}

func TestTokensDifferWhileTheClockRepeatsItself(t *testing.T) {
	f, _, _ := onMiniredis(t)
	f.cache(seven)
	f.invalidate(users(seven)...)
	f.fence(seven)
	f.wantHits(0, seven)
	resentMintRevivesNothing(t, f)
}
