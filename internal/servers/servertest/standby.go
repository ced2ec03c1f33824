package servertest

import (
	"testing"

	"github.com/fanin-go/fanin/internal/servers"
)

// Standby returns a streaming standby of a server from [OwnPostgres]; see
// [servers.Postgres.StartStandby].
func Standby(t testing.TB, primary *servers.Postgres, settings ...string) *servers.Postgres {
	t.Helper()
	server, err := primary.StartStandby(settings...)
	return started(t, server, err)
}
