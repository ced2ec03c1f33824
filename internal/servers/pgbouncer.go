package servers

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
)

// PgBouncer is a private pooler in transaction mode.
type PgBouncer struct {
	*process
	// URL is the one that it was started with, through the pooler.
	URL string
}

// StartPgBouncer puts a pooler before a database, for the URL's role. It has few
// server connections, so that clients really share them, and it does not track
// prepared statements unless its version does so by default.
func StartPgBouncer(databaseURL string) (*PgBouncer, error) {
	program, err := find("pgbouncer")
	if err != nil {
		return nil, err
	}
	u, err := url.Parse(databaseURL)
	if err != nil {
		return nil, err
	}
	p, err := newProcess(true, syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	host, port := u.Hostname(), u.Port()
	password, _ := u.User.Password()
	config, users := filepath.Join(p.dir, "pgbouncer.ini"), filepath.Join(p.dir, "users")
	p.program, p.args, p.ready = program, []string{config}, func() error { return execute(u.String(), "select") }
	if err := p.launch(func() error {
		u.Host = p.addr()
		return errors.Join(
			os.WriteFile(users, fmt.Appendf(nil, "%q %q\n", u.User.Username(), password), 0o644),
			os.WriteFile(config, fmt.Appendf(nil, pgbouncerConfig, host, port, p.port, users), 0o644),
		)
	}); err != nil {
		return nil, err
	}
	return &PgBouncer{process: p, URL: u.String()}, nil
}

const pgbouncerConfig = `[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = plain
auth_file = %s
pool_mode = transaction
default_pool_size = 4
`
