package policyfile

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

const (
	cached   = `{"defaults": {"processTTL": "9h"}}`
	uncached = `{"defaults": {"processTTL": "0h"}}`
)

// service is a group that follows a file, on a fake clock.
type service struct {
	*testing.T
	path    string
	file    *File
	group   *loaders.Group
	log     logLines
	fetches atomic.Int64
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func withService(t *testing.T, policy string, test func(*service)) {
	synctest.Test(t, func(t *testing.T) {
		s := &service{T: t, path: filepath.Join(t.TempDir(), "policy.json"), log: make(logLines, 100)}
		s.write(s.path, policy)
		s.file = must(Open(s.path))
		defer s.file.Close()
		logger := slog.New(slog.NewTextHandler(s.log, &slog.HandlerOptions{Level: slog.LevelWarn}))
		s.group = must(loaders.NewGroup(loaders.Config{Policy: s.file, Logger: logger}))
		defer s.group.Close(context.Background())
		test(s)
	})
}

func (s *service) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *service) write(path, text string) { s.check(os.WriteFile(path, []byte(text), 0o600)) }

func (s *service) declare(name string, share loaders.Sharing) *loaders.Loader[int, int] {
	return loaders.New(s.group, name, loaders.Func(func(context.Context, []int) (map[int]int, error) {
		s.fetches.Add(1)
		return map[int]int{1: 1}, nil
	}), loaders.Options{Share: share})
}

// caches reports whether a second request is served without a fetch.
func (s *service) caches(loader *loaders.Loader[int, int]) bool {
	var before int64
	for range 2 {
		before = s.fetches.Load()
		ctx, done := reqscope.Open(s.Context())
		must(loader.Load(ctx, 1))
		done()
	}
	return s.fetches.Load() == before
}

func poll(times time.Duration) {
	synctest.Sleep(times * pollInterval)
}

// logs checks that many polls log one line for each of want, and no more.
func (s *service) logs(want ...string) {
	s.Helper()
	poll(20)
	if len(s.log) != len(want) {
		s.Errorf("logged %d lines, want %q", len(s.log), want)
	}
	for i := 0; len(s.log) > 0; i++ {
		if line := <-s.log; i >= len(want) || !strings.Contains(line, want[i]) {
			s.Errorf("logged %s, want %q", line, want)
		}
	}
}

func TestAChangeAppliesAtTheNextPoll(t *testing.T) {
	for name, change := range map[string]func(*service){
		"rewrite of the same size and time": func(s *service) {
			modified := must(os.Stat(s.path)).ModTime()
			s.write(s.path, uncached)
			s.check(os.Chtimes(s.path, modified, modified))
		},
		"rename": func(s *service) {
			s.write(s.path+".new", uncached)
			s.check(os.Rename(s.path+".new", s.path))
		},
		"symlink swap": func(s *service) {
			s.write(s.path+".v2", uncached)
			s.check(os.Symlink(s.path+".v2", s.path+".link"))
			s.check(os.Rename(s.path+".link", s.path))
		},
		"switch": func(s *service) { s.write(s.path, `{"disabled": true, `+cached[1:]) },
	} {
		t.Run(name, func(t *testing.T) {
			withService(t, cached, func(s *service) {
				users := s.declare("user", loaders.Public)
				// The group's answer is still new at the poll, so only a refresh ends it.
				time.Sleep(pollInterval - time.Millisecond)
				if !s.caches(users) {
					s.Fatal("the first policy is not in force")
				}
				change(s)
				synctest.Sleep(time.Millisecond)
				if s.caches(users) {
					s.Error("the old policy is still in force")
				}
				s.logs()
			})
		})
	}
}

func TestABrokenFileKeepsTheLastGoodPolicyAndLogsOnce(t *testing.T) {
	withService(t, cached, func(s *service) {
		users := s.declare("user", loaders.Public)
		for want, spoil := range map[string]func(){
			"the file is empty": func() { s.write(s.path, "") },
			"line 1, column 20": func() { s.write(s.path, uncached[:20]) },
			"unknown field":     func() { s.write(s.path, `{"disable": true}`) },
			"larger than":       func() { s.write(s.path, uncached+strings.Repeat(" ", maxBytes)) },
			"error=\"open":      func() { s.check(os.Remove(s.path)) },
		} {
			spoil()
			s.logs(want)
			if !s.caches(users) {
				s.Errorf("%s: the last good policy is gone", want)
			}
		}
		s.write(s.path, uncached)
		s.logs()
		if s.caches(users) {
			s.Error("the repaired file is not in force")
		}
	})
}

func TestEntriesThatNoLoadUsesAreReportedOnce(t *testing.T) {
	withService(t, `{"loaders": {"user": {"processTTL": "1h"}, "usr": {}, "post": {"partitions": {"a": {}}}}}`, func(s *service) {
		s.logs() // Nothing has been declared yet.
		users := s.declare("user", loaders.Public)
		s.declare("post", loaders.Public)
		s.logs("loaders=[usr]", "loaders=[post]")
		if !s.caches(users) {
			s.Error("the rest of the file is not in force")
		}
		s.write(s.path, `{"loaders": {"User": {}}}`)
		s.logs("loaders=[User]")
	})
}

func TestADefaultTTLPassesOverPrivateLoaders(t *testing.T) {
	withService(t, cached, func(s *service) {
		if s.caches(s.declare("cart", loaders.Sharing{})) {
			s.Error("a private loader is cached")
		}
		if stats := s.group.Stats().Loaders[0]; stats.Policy.Disabled {
			s.Error("the private loader lost its memo")
		}
		s.logs()
	})
}

func TestCloseKeepsThePolicyAndStopsFollowing(t *testing.T) {
	withService(t, cached, func(s *service) {
		s.check(s.file.Close())
		s.write(s.path, uncached)
		poll(20)
		if !s.caches(s.declare("user", loaders.Public)) {
			s.Error("the policy changed")
		}
	})
}

func TestOpenFailsWithoutAGoodFile(t *testing.T) {
	if _, err := Open(filepath.Join(t.TempDir(), "absent.json")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	for path, want := range map[string]string{"testdata": "not a regular file", "reader.go": "reader.go: line 1, column 1"} {
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
