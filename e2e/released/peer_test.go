package released_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

// The rows of testdata/schema.sql.
const (
	written   = 1
	bystander = 2 // shows that an invalidation did not simply drop everything
	spare     = 3 // absent at first
)

var rows = []int{written, bystander, spare}

// deployment is a database and a Redis that peers share.
type deployment struct {
	t        *testing.T
	db       *pgxpool.Pool
	postgres string
	redis    string
}

func deploy(t *testing.T) *deployment {
	buildPeers(t)
	d := &deployment{t: t, postgres: servertest.Postgres(t), redis: servertest.Redis(t).Addr}
	d.db = must(pgxpool.New(t.Context(), d.postgres))
	t.Cleanup(d.db.Close)
	d.exec(string(must(os.ReadFile("testdata/schema.sql"))))
	return d
}

func (d *deployment) exec(sql string) { must(d.db.Exec(d.t.Context(), sql)) }

func (d *deployment) value(row int) (value string) {
	const sql = `select coalesce((select value from things where row_number = $1), 'absent')`
	must(0, d.db.QueryRow(d.t.Context(), sql, row).Scan(&value))
	return value
}

// peer is a running testdata/peer.
type peer struct {
	*deployment
	version string
	input   io.Writer
	output  *bufio.Scanner
}

func (d *deployment) start(version string, flags ...string) *peer {
	cmd := exec.CommandContext(d.t.Context(), filepath.Join(scratch, version), append(flags, "-postgres", d.postgres, "-redis", d.redis)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	p := &peer{d, version, must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))}
	must(0, cmd.Start())
	d.t.Cleanup(func() {
		_ = cmd.Wait() // the context has killed it
		if cmd.ProcessState.ExitCode() > 0 {
			d.t.Errorf("the %s peer failed: %s", version, &stderr)
		}
	})
	return p
}

func (p *peer) do(words ...any) string {
	p.t.Helper()
	if _, err := fmt.Fprintln(p.input, words...); err != nil || !p.output.Scan() {
		p.t.Fatalf("the %s peer did not answer %v", p.version, words)
	}
	return p.output.Text()
}

func (p *peer) load(loader string, row int) (layer, value string) {
	p.t.Helper()
	layer, value, _ = strings.Cut(p.do("load", loader, row), " ")
	return layer, value
}

// warm loads every row until a layer has it.
func (p *peer) warm(loaders ...string) {
	p.t.Helper()
	for _, loader := range loaders {
		for _, row := range rows {
			servertest.Eventually(p.t, fmt.Sprintf("the %s peer caches %s %d", p.version, loader, row), func() bool {
				layer, _ := p.load(loader, row)
				return layer != "source"
			})
		}
	}
}

// wantFresh checks that the next load of each row gives what the database holds.
func (p *peer) wantFresh(after string, loaders ...string) {
	p.t.Helper()
	for _, row := range rows {
		want := p.value(row)
		for _, loader := range loaders {
			if layer, got := p.load(loader, row); got != want {
				p.t.Errorf("after %s, the %s peer has %s for %s %d, from %s; want %s", after, p.version, got, loader, row, layer, want)
			}
		}
	}
}

func (p *peer) wantCached(after string, row int, loaders ...string) {
	p.t.Helper()
	for _, loader := range loaders {
		if layer, _ := p.load(loader, row); layer == "source" {
			p.t.Errorf("after %s, the %s peer has lost %s %d", after, p.version, loader, row)
		}
	}
}
