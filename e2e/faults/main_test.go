// Package faults tests fanin's promises on real servers, under faults and under
// load. docs/faults.md has the commands and the results.
package faults

import (
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

var (
	seed   = flag.Uint64("seed", 1, "seed of the workload and of the order of faults")
	long   = flag.Bool("long", false, "run the long form of each test that has one")
	guards = flag.Bool("guards", false, "remove each guard in turn, and expect a stale read")
	only   = flag.String("fault", "", "inject only the faults whose names contain this")
	churn  = flag.Duration("churn", 0, "how long to watch the heap under churn")
)

var quiet = slog.New(slog.DiscardHandler)

// roleVariable holds the [role] of a process that a test has started.
const roleVariable = "FAULTS_ROLE"

// role tells a copy of the test binary what to be.
type role struct {
	// Writer makes it commit one write and stall. Otherwise it is an instance.
	Writer bool
	Index  int
	Seed   uint64
	Scopes int // how many may be open at once
	// Pause is the longest wait of a reader between two scopes. A writer's is ten times that.
	Pause                   time.Duration
	Ledger, Postgres, Redis string
	Standby                 string // or none
	// Sentinels or Cluster take the place of Redis, and are reached from Host.
	Sentinels, Cluster []string
	Host               netip.Addr
}

func TestMain(m *testing.M) {
	text, isChild := os.LookupEnv(roleVariable)
	if !isChild {
		servertest.Main(m)
		return
	}
	var r role
	err := json.Unmarshal([]byte(text), &r)
	if err == nil {
		err = r.play()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
