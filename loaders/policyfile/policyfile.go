// Package policyfile is a [loaders.PolicyProvider] that reads a JSON file and
// follows changes to it.
//
//	{
//	  "disabled": false,
//	  "defaults": {"shadowRamp": 1},
//	  "partitions": {"tenant-7": {"disabled": true}},
//	  "loaders": {
//	    "user": {"processTTL": "30s", "redisTTL": "10m", "redisRamp": 25},
//	    "order": {"partitions": {"tenant-9": {"redisRamp": 100}}}
//	  }
//	}
//
// The top-level "disabled" turns all caching off, whatever the rest says.
// Otherwise each field comes from the first of these that sets it: the loader's
// entry for the partition, the top-level entry for the partition, the loader's
// entry, "defaults", and the loader's declared options. A TTL in "defaults"
// passes over private loaders, which cannot cache.
//
// An entry has the fields of [loaders.Policy]. Durations need a unit, as in
// "30s", "1h30m" or "5 min". Ramps are percentages.
package policyfile

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/loaders"
)

const (
	// Polling the contents sees every kind of change: a rename, a swapped
	// symlink, and a rewrite that keeps the size and the time.
	pollInterval = 250 * time.Millisecond
	maxBytes     = 4 << 20
)

// File is the policy in a file. It serves one group.
type File struct {
	path     string
	document atomic.Pointer[document] // the last good one
	group    atomic.Pointer[loaders.Group]
	sharing  sync.Map // loader name → its LoaderStats.Sharing

	stop    context.CancelFunc
	stopped sync.WaitGroup

	// Only the polling goroutine uses these.
	contents     []byte // as last read, good or not
	readError    string // as last logged
	namesChecked bool
}

// Open reads the policy at path, and follows the file until [File.Close]. It
// fails if the file is missing, wrong or larger than 4 MiB. When that happens
// later, the last good policy stays in force and the cause is logged once.
func Open(path string) (*File, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("policyfile: %w", err)
	}
	contents, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("policyfile: %w", err)
	}
	doc, err := parse(contents)
	if err != nil {
		return nil, fmt.Errorf("policyfile: %s: %w", path, err)
	}
	ctx, stop := context.WithCancel(context.Background())
	f := &File{path: path, contents: contents, stop: stop}
	f.document.Store(doc)
	f.stopped.Go(func() { f.follow(ctx) })
	return f, nil
}

// Attach is called by [loaders.NewGroup]. From then on a change applies at once,
// and problems, such as an unknown loader's name, go to the group's log.
func (f *File) Attach(group *loaders.Group) { f.group.Store(group) }

// Policy answers from memory, and never fails.
func (f *File) Policy(_ context.Context, loader, partition string) (loaders.Policy, error) {
	return f.document.Load().policy(loader, partition, f.sharingOf(loader) == loaders.Sharing{}.String()), nil
}

// Close stops following the file. The last good policy stays in force.
func (f *File) Close() error {
	f.stop()
	f.stopped.Wait()
	return nil
}

// sharingOf returns "" for a loader that has not been declared.
func (f *File) sharingOf(loader string) string {
	if _, known := f.sharing.Load(loader); !known {
		f.learnLoaders()
	}
	value, _ := f.sharing.Load(loader)
	sharing, _ := value.(string)
	return sharing
}

// learnLoaders reports whether any loader has been declared yet.
func (f *File) learnLoaders() bool {
	group := f.group.Load()
	if group == nil {
		return false
	}
	declared := group.Loaders()
	for _, loader := range declared {
		f.sharing.Store(loader.Name, loader.Share.String())
	}
	return len(declared) > 0
}

func (f *File) follow(ctx context.Context) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			f.reload()
			f.checkNames()
		}
	}
}

func (f *File) reload() {
	const keeping = "fanin: cannot use the policy file; the last good policy stays"
	contents, err := read(f.path)
	if err != nil {
		if err.Error() != f.readError {
			f.logger().Error(keeping, "error", err)
		}
		f.readError = err.Error()
		return
	}
	if f.readError == "" && bytes.Equal(contents, f.contents) {
		return
	}
	f.contents, f.readError = contents, ""
	doc, err := parse(contents)
	if err != nil {
		f.logger().Error(keeping, "error", err)
		return
	}
	f.document.Store(doc)
	f.namesChecked = false
	if group := f.group.Load(); group != nil {
		group.RefreshPolicy()
	}
	f.logger().Info("fanin: applied the policy file")
}

// checkNames reports the entries that no load will use. They do not spoil the
// file, which may also serve a release that has other loaders.
func (f *File) checkNames() {
	if f.namesChecked || !f.learnLoaders() {
		return
	}
	f.namesChecked = true
	entries := f.document.Load().loaders
	var unknown, unpartitioned []string
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		switch sharing, declared := f.sharing.Load(name); {
		case !declared:
			unknown = append(unknown, name)
		case len(entries[name].partitions) > 0 && sharing != loaders.PartitionBy(nil).String():
			unpartitioned = append(unpartitioned, name)
		}
	}
	if unknown != nil {
		f.logger().Warn("fanin: the policy file names loaders that are not declared", "loaders", unknown)
	}
	if unpartitioned != nil {
		f.logger().Warn("fanin: the policy file gives partitions to loaders that have none", "loaders", unpartitioned)
	}
}

func (f *File) logger() *slog.Logger {
	logger := slog.Default()
	if group := f.group.Load(); group != nil {
		logger = group.Logger()
	}
	return logger.With("path", f.path)
}

func read(path string) ([]byte, error) {
	// Opening a named pipe could block for good.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	contents, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if len(contents) > maxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, maxBytes>>20)
	}
	return contents, err
}
