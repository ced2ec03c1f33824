package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fanin-go/fanin/e2e/bench/internal/drive"
	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
	"github.com/fanin-go/fanin/internal/servers"
)

func TestMain(m *testing.M) {
	drive.Child()
	m.Run()
}

func TestAnswersAreChecked(t *testing.T) {
	l, err := startLab(t.Context())
	if errors.Is(err, servers.ErrUnavailable) && os.Getenv("CI") != "true" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.close)

	run := func(t *testing.T, name, only string) (*measure.Result, error) {
		all := workloads()
		w := all[slices.IndexFunc(all, func(w workload) bool { return w.name == name })]
		s := settings{only: *regexp.MustCompile(only), rounds: 1, time: 10 * time.Millisecond}
		return s.measure(t.Context(), l, w, measure.Contest{Progress: io.Discard})
	}

	t.Run("all contenders agree", func(t *testing.T) {
		result, err := run(t, "feed/uncached-narrow-1", "")
		if err != nil {
			t.Fatal(err)
		}
		for role, reads := range map[measure.Role]bool{measure.Subject: true, measure.Gqlgen: true, measure.Usual: true, measure.Best: true, measure.Floor: false} {
			// The query loads at four levels.
			if got := result.Find(role).Costs().Statements; (got >= 4) != reads {
				t.Errorf("%s ran %v statements a request", role, got)
			}
		}
	})

	t.Run("only the subject runs level by level", func(t *testing.T) {
		for _, a := range everyone() {
			s := &service{stack: &stack{approach: a}}
			got := strings.Contains(fmt.Sprintf("%T", s.executable(plainSchema)), "level.")
			if got != (a.role == measure.Subject) {
				t.Errorf("%s runs level by level: %v", a.name, got)
			}
		}
	})

	t.Run("an open loop sends by the clock", func(t *testing.T) {
		result, err := run(t, "cpu/private/uncached-narrow", "")
		if err != nil {
			t.Fatal(err)
		}
		for _, e := range result.Entries {
			if s := e.Samples[0]; s.Ops != 8 || s.Figure <= 0 {
				t.Errorf("%s: %d requests of %v s of CPU each, want the 8 that fall due in 40 ms", e.Name, s.Ops, s.Figure)
			}
		}
	})

	for _, q := range queryShapes() {
		t.Run("the executors agree on "+q.name, func(t *testing.T) {
			if _, err := run(t, "shapes/"+q.name+"/1", ""); err != nil {
				t.Error(err)
			}
		})
	}

	t.Run("a shape fails on an error or a different answer", func(t *testing.T) {
		r := &rig{ctx: t.Context()}
		defer r.close()
		if _, err := (queryShape{bodies: [][]byte{body("{ unknown }", nil)}}).contenders(r, 1); !errors.Is(err, errWrongAnswer) {
			t.Errorf("got %v for an invalid query, want a wrong answer", err)
		}
		contenders, err := queryShape{bodies: [][]byte{body("{ items(first: 1) { name } }", nil)}}.contenders(r, 1)
		if err != nil {
			t.Fatal(err)
		}
		makeShapeRows().items[0].Name += " changed"
		if _, err := contenders[0].Start(); !errors.Is(err, errWrongAnswer) {
			t.Errorf("got %v, want a wrong answer", err)
		}
	})

	for _, user := range l.data.users[1:] {
		user.Name += " as Postgres does not have it"
	}
	for _, name := range []string{"feed/uncached-narrow-1", "core/lookups"} {
		t.Run("a wrong answer fails "+name, func(t *testing.T) {
			if _, err := run(t, name, "^fanin$"); !errors.Is(err, errWrongAnswer) {
				t.Errorf("got %v, want a wrong answer", err)
			}
		})
	}
}
