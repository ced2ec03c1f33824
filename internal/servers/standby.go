package servers

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
)

// StartStandby copies an installed server, and starts the copy as a hot standby
// that streams from it. Each setting is a line such as "recovery_min_apply_delay=20ms".
func (pg *Postgres) StartStandby(settings ...string) (*Postgres, error) {
	p, err := newProcess(true, syscall.SIGQUIT)
	if err != nil {
		return nil, err
	}
	backup := p.command(filepath.Join(filepath.Dir(pg.program), "pg_basebackup"), "-D", filepath.Join(p.dir, "data"),
		"-h", "127.0.0.1", "-p", pg.port, "-U", "postgres", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	backup.Env = append(os.Environ(), "PGPASSWORD="+pg.password, "PGSSLMODE=disable")
	if output, err := backup.CombinedOutput(); err != nil {
		p.Close()
		return nil, fmt.Errorf("pg_basebackup: %w\n%s", err, output)
	}
	config, err := os.OpenFile(filepath.Join(p.dir, "data", "postgresql.conf"), os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		p.Close()
		return nil, err
	}
	defer config.Close()
	for _, line := range append([]string{"wal_retrieve_retry_interval=50ms"}, settings...) {
		if _, err := fmt.Fprintln(config, line); err != nil {
			p.Close()
			return nil, err
		}
	}
	return launchPostgres(p, pg.program, pg.password)
}

// Reach returns a URL of another server, with this one's address in its place.
func (pg *Postgres) Reach(databaseURL string) string {
	u, err := url.Parse(databaseURL)
	if err != nil {
		return databaseURL // whoever dials it reports that
	}
	u.Host = pg.addr()
	return u.String()
}

// PauseReplay returns once a standby has stopped applying what it receives.
func (pg *Postgres) PauseReplay() error {
	return execute(pg.URL, `do $$ begin
		perform pg_wal_replay_pause();
		while pg_get_wal_replay_pause_state() = 'pause requested' loop perform pg_sleep(0.001); end loop;
	end $$`)
}

// ResumeReplay undoes PauseReplay.
func (pg *Postgres) ResumeReplay() error { return execute(pg.URL, "select pg_wal_replay_resume()") }

// Promote makes a standby a primary, on a new timeline.
func (pg *Postgres) Promote() error { return execute(pg.URL, "select pg_promote()") }

// Demote restarts an installed server as a hot standby, to which no change ever comes.
func (pg *Postgres) Demote() error {
	if err := execute(pg.URL, "checkpoint"); err != nil {
		return err
	}
	if err := pg.command("touch", filepath.Join(pg.data(), "standby.signal")).Run(); err != nil {
		return err
	}
	return pg.Restart()
}
