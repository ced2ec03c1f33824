package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
	"github.com/jackc/pgx/v5"
)

// Postgres is a private server. The methods for faults need installed binaries;
// see [Postgres.Installed].
type Postgres struct {
	*process
	// URL is the superuser's, for the database "postgres".
	URL string

	password   string
	downloaded *embedded.EmbeddedPostgres
}

// StartPostgres starts the installed Postgres, or else downloads one.
func StartPostgres() (*Postgres, error) {
	initdb, err := find("initdb")
	if err != nil {
		return downloadPostgres()
	}
	if initdb, err = filepath.EvalSymlinks(initdb); err != nil {
		return nil, err
	}
	p, err := newProcess(true, syscall.SIGQUIT)
	if err != nil {
		return nil, err
	}
	// A superuser can run programs, so other local users must not get in.
	password, data := rand.Text(), filepath.Join(p.dir, "data")
	passwordFile := filepath.Join(p.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o644); err != nil {
		return nil, err
	}
	if output, err := p.command(initdb, "-D", data, "-U", "postgres", "-A", "password", "--pwfile", passwordFile,
		"-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		p.Close()
		return nil, fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return launchPostgres(p, filepath.Join(filepath.Dir(initdb), "postgres"), password)
}

// launchPostgres starts a server on the data in p's folder.
func launchPostgres(p *process, program, password string) (*Postgres, error) {
	pg := &Postgres{process: p, password: password}
	p.program, p.ready = program, func() error { return execute(pg.URL, "select") }
	if err := p.launch(func() error {
		pg.URL = fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", password, p.addr())
		p.args = []string{"-D", pg.data(), "-h", "127.0.0.1", "-p", p.port, "-k", "", "-c", "fsync=off", "-c", "max_connections=300"}
		return nil
	}); err != nil {
		return nil, err
	}
	return pg, nil
}

func (pg *Postgres) data() string { return filepath.Join(pg.dir, "data") }

func downloadPostgres() (*Postgres, error) {
	config := embedded.DefaultConfig().Port(0).Password(rand.Text())
	account, err := account()
	if err != nil {
		return nil, err
	}
	if account != nil {
		config = config.RunAs(embedded.User{UID: account.Uid, GID: account.Gid})
	}
	server := embedded.NewDatabase(config)
	if err := server.Start(); err != nil {
		return nil, fmt.Errorf("a Postgres server is %w: it is not installed, and its download failed: %w", ErrUnavailable, err)
	}
	return &Postgres{URL: server.ConnectionURL(), downloaded: server}, nil
}

// Installed reports that the server runs from installed binaries.
func (pg *Postgres) Installed() bool { return pg.downloaded == nil }

// Close ends the server and removes its data.
func (pg *Postgres) Close() {
	if pg.Installed() {
		pg.process.Close()
	} else {
		_ = pg.downloaded.Close() // its supervisor ends it in any case
	}
}

// NewDatabase creates an empty database, and returns its URL.
func (pg *Postgres) NewDatabase() (string, error) {
	u, err := url.Parse(pg.URL)
	if err != nil {
		return "", err
	}
	name := "db_" + strings.ToLower(rand.Text())
	u.Path = "/" + name
	return u.String(), execute(pg.URL, "create database "+name)
}

func execute(url, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}
