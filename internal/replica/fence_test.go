package replica_test

import (
	"testing"
)

func TestAPausedReplicaIsPassedOver(t *testing.T) {
	c := newCluster(t, "")
	for _, r := range c.all(c.replica) {
		r.usesReplica(c.write())
		ok(t, c.standby.PauseReplay())
		version := c.write()
		r.fallsBack(version, "behind")
		ok(t, c.standby.ResumeReplay())
		r.usesReplica(version)
	}
}
