package e2e

import (
	"bufio"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

// program is the example's binary, running.
type program struct {
	*instance
	cmd   *exec.Cmd
	lines *bufio.Scanner
	// printed has the last word of each line that it printed, by the first.
	printed map[string]string
}

func launch(t *testing.T, cmd *exec.Cmd, databaseURL string, env ...string) *program {
	cmd.Args = append(cmd.Args, "-addr", "127.0.0.1:0")
	p := &program{instance: &instance{t: t}, cmd: cmd, printed: map[string]string{}}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), "DATABASE_URL="+databaseURL, "REDIS_URL="), t.Output()
	p.cmd.Env = append(p.cmd.Env, env...)
	p.lines = bufio.NewScanner(must(p.cmd.StdoutPipe()))
	must(0, p.cmd.Start())
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
	})
	return p
}

func (p *program) awaitReady() {
	for p.printed["Debug"] == "" {
		if !p.lines.Scan() {
			p.t.Fatalf("it ended after printing %v", p.printed)
		}
		words := strings.Fields(p.lines.Text())
		p.printed[words[0]] = words[len(words)-1]
	}
	p.url = strings.TrimSuffix(p.printed["Debug"], "/debug")
}

func (p *program) awaitClosed(names ...string) {
	for _, name := range names {
		servertest.Eventually(p.t, name+" has stopped listening", func() bool {
			conn, err := net.Dial("tcp", must(url.Parse(p.printed[name])).Host)
			if err == nil {
				conn.Close()
			}
			return err != nil
		})
	}
}

// fetchesFirstUser reads user 1, and reports whether that went to Postgres.
func (p *program) fetchesFirstUser() bool {
	fetched := p.total(sourceKeys)
	wantIn(p.t, p.name(1), "User 1")
	return p.total(sourceKeys) != fetched
}

func TestTheBinary(t *testing.T) {
	emptyDatabase := servertest.Postgres(t)
	binary := filepath.Join(t.TempDir(), "example-server")
	if output, err := exec.Command("go", "build", "-o", binary, "../example-server").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}

	t.Run("needs no set-up, drains, and leaves no server", func(t *testing.T) {
		p := launch(t, exec.Command(binary), "")
		p.awaitReady()
		wantIn(t, p.feed(99_999, 1), `"title":"Post 100000"`)
		for name, want := range map[string]string{"Try": "<title>fanin example", "GraphiQL": `id="graphiql"`} {
			_, page := p.get(strings.TrimPrefix(p.printed[name], p.url))
			wantIn(t, page, want)
		}

		d := &deployment{t: t, db: must(pgxpool.New(t.Context(), p.printed["Postgres"]))}
		t.Cleanup(d.db.Close)
		unlock, answered := d.lock("users"), make(chan string)
		fetched := p.total(sourceKeys)
		go func() { answered <- p.name(100_000) }()
		servertest.Eventually(t, "the request is held", func() bool {
			return p.total(sourceKeys) > fetched
		})
		must(0, p.cmd.Process.Signal(syscall.SIGTERM))
		p.awaitClosed("Debug")
		unlock()
		wantIn(t, <-answered, "User 100000")
		if err := p.cmd.Wait(); err != nil {
			t.Error(err)
		}
		p.awaitClosed("Postgres", "Redis")
	})

	t.Run("caches in miniredis where there is no Redis", func(t *testing.T) {
		p := launch(t, exec.Command(binary), servertest.Postgres(t), "PATH=")
		p.awaitReady()
		p.name(1)
		servertest.Eventually(t, "a read needs no statement", func() bool { return !p.fetchesFirstUser() })
		p.query(`mutation { renameUser(id: 1, name: %q) { id } }`, "Renamed")
		wantIn(t, p.name(1), "Renamed")
	})

	t.Run("starts twice at once, and leaves no server when killed", func(t *testing.T) {
		programs := []*program{launch(t, exec.Command(binary), emptyDatabase), launch(t, exec.Command(binary), emptyDatabase)}
		for _, p := range programs {
			p.awaitReady()
			wantIn(t, p.name(100_000), "User 100000")
			must(0, p.cmd.Process.Kill())
			p.awaitClosed("Redis")
		}
	})

	t.Run("follows its policy file", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "policy.json")
		must(0, os.WriteFile(path, []byte(`{}`), 0o600))
		p := launch(t, exec.Command(binary, "-policy", path), emptyDatabase)
		p.awaitReady()
		servertest.Eventually(t, "a read is cached", func() bool { return !p.fetchesFirstUser() })
		must(0, os.WriteFile(path, []byte(`{"disabled": true}`), 0o600))
		servertest.Eventually(t, "caching is off", func() bool { return p.fetchesFirstUser() })
	})
}
