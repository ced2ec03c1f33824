package servertest_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

func TestAStandbyFollowsUnlessItIsPaused(t *testing.T) {
	ok := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	primary := servertest.OwnPostgres(t)
	standby := servertest.Standby(t, primary)
	ok(standby.PauseReplay())
	url, err := primary.NewDatabase()
	ok(err)
	reaches := func() bool {
		conn, err := pgx.Connect(t.Context(), standby.Reach(url))
		return err == nil && conn.Close(t.Context()) == nil
	}
	if reaches() {
		t.Fatal("a paused standby has the new database")
	}
	ok(standby.ResumeReplay())
	servertest.Eventually(t, "the standby has the new database", reaches)
	ok(standby.Promote())
	_, err = standby.NewDatabase()
	ok(err)
}
