// Package servertest gives tests the servers of package servers. A test whose
// server cannot be had is skipped with the reason, and fails under CI=true.
package servertest

import (
	"errors"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/fanin-go/fanin/internal/servers"
)

// shared is the test binary's one Postgres, which is slow to start.
var shared struct {
	once     sync.Once
	postgres *servers.Postgres
	err      error
}

// Main runs the tests, and then ends the shared Postgres.
func Main(m *testing.M) {
	m.Run()
	if shared.postgres != nil {
		shared.postgres.Close()
	}
}

// Missing skips the test because something cannot be had, or fails it under CI=true.
func Missing(t testing.TB, reason error) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

func check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, servers.ErrUnavailable) {
		Missing(t, err)
	} else if err != nil {
		t.Fatal(err)
	}
}

// started ends a server with the test.
func started[S interface{ Close() }](t testing.TB, server S, err error) S {
	t.Helper()
	check(t, err)
	t.Cleanup(server.Close)
	return server
}

// Postgres returns a superuser's URL for a new, empty database. Other roles
// need a password.
func Postgres(t testing.TB) string {
	t.Helper()
	shared.once.Do(func() { shared.postgres, shared.err = servers.StartPostgres() })
	check(t, shared.err)
	url, err := shared.postgres.NewDatabase()
	check(t, err)
	return url
}

// OwnPostgres returns a server that the test may kill and restart.
func OwnPostgres(t testing.TB) *servers.Postgres {
	t.Helper()
	server, err := servers.StartPostgres()
	if !started(t, server, err).Installed() {
		Missing(t, errors.New("faults need an installed Postgres"))
	}
	return server
}

// Redis returns a server of the test's own.
func Redis(t testing.TB, args ...string) *servers.Redis {
	t.Helper()
	server, err := servers.StartRedis(args...)
	return started(t, server, err)
}

// Valkey is like [Redis], with valkey-server.
func Valkey(t testing.TB, args ...string) *servers.Redis {
	t.Helper()
	server, err := servers.StartValkey(args...)
	return started(t, server, err)
}

// PgBouncer returns url as it is reached through a pooler in transaction mode.
func PgBouncer(t testing.TB, url string) string {
	t.Helper()
	server, err := servers.StartPgBouncer(url)
	return started(t, server, err).URL
}

// Proxy returns a proxy for the server at addr.
func Proxy(t testing.TB, addr string) *servers.Proxy {
	t.Helper()
	proxy, err := servers.StartProxy(addr)
	return started(t, proxy, err)
}

// Eventually polls until another process has made a condition true.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("timed out waiting: %s", what)
		}
	}
}
