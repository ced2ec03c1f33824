package redisstore

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/servers/servertest"
)

func TestAFullServerLosesItsLogAndNoInvalidation(t *testing.T) {
	onRedisAndValkey(t, func(t *testing.T, start starter) {
		f := newFixture(t, dial(t, start(t).Addr))
		f.cache(seven)
		cursor := f.wantLost("")
		f.do("config", "set", "maxmemory", 1)
		f.wantHits(1, seven)
		f.wantChanges(cursor)

		errs := f.callEach()
		must(t, errs["Invalidate"])
		for _, call := range []string{"Fence", "Fill"} {
			if !errors.Is(errs[call], cache.ErrRefused) {
				t.Errorf("%s gave %v, want a refusal", call, errs[call])
			}
		}
		f.wantHits(0, seven)
		_, err := f.store.Changes(t.Context(), f.space.Namespace, cursor)
		wantError(t, err, "OOM")

		f.do("config", "set", "maxmemory", 0)
		f.invalidate(users(ids(1)...)...) // a new log, which lacks the refused entry
		f.wantLost(cursor)
	})
}

func TestAServerThatCannotSaveHasNoLogToRead(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	f := newFixture(t, dial(t, servertest.Redis(t, "--dir", dir, "--save", "3600", "1").Addr))
	f.wantLost("")
	obstacle := filepath.Join(dir, "dump.rdb")
	must(t, os.Mkdir(obstacle, 0o700))
	f.do("bgsave")
	servertest.Eventually(t, "the snapshot to fail", func() bool { return f.callEach()["Invalidate"] != nil })
	wantError(t, f.catchUpError(), "MISCONF")

	must(t, os.Remove(obstacle))
	f.do("save")
	must(t, f.catchUpError())
}
