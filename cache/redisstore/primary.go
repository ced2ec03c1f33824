package redisstore

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"
)

// primary is what a server said of itself at the end of a round trip.
type primary struct {
	// stamp starts every token and cursor that this primary makes. It changes
	// whenever the server may have forgotten a write, and never comes back.
	// It is empty under SkipPrimaryCheck, so that every token counts.
	stamp string
	// replication is the text of INFO replication.
	replication string
	// id is the replication id, which is new after each restart and promotion.
	id string
	// clustered is set for a node of a Redis Cluster.
	clustered bool
	// reign is the Sentinels' number for its election, and zero elsewhere. Values
	// and cursors carry it, since a primary that was cut off and replaced can be
	// elected again without a new id.
	reign uint64
	// now is the server's time in Unix microseconds, if it was asked for.
	now int64
}

func (p *primary) made(token string) bool {
	return len(token) > len(p.stamp) && strings.HasPrefix(token, p.stamp)
}

// offset reads a position in the stream of writes that replicas follow.
func (p *primary) offset(field string) int64 {
	n, _ := strconv.ParseInt(infoField(p.replication, field), 10, 64)
	return n
}

var (
	errReplica = errors.New("redisstore: the server is a replica, and " + staleReplicas + "; point the client at the primary")
	errCutOff  = errors.New("redisstore: the primary has fewer replicas than its min-replicas-to-write, so it may have been replaced")
)

// identityQuestion holds the commands that identify a primary. Those that
// were not needed are nil.
type identityQuestion struct {
	time        *redis.TimeCmd
	cluster     *redis.StringCmd
	replication *redis.StringCmd
}

func (s *Store) askIdentity(ctx context.Context, pipe redis.Pipeliner, why purpose) (q identityQuestion) {
	if why == withTime {
		q.time = pipe.Time(ctx)
	}
	if s.skipPrimaryCheck {
		return q
	}
	if s.cluster != nil {
		q.cluster = pipe.ClusterInfo(ctx)
	}
	q.replication = pipe.Info(ctx, "replication")
	return q
}

// answer reads the replies. A server is importing if it answered after ASK.
func (q identityQuestion) answer(importing bool) (*primary, error) {
	p := &primary{}
	if q.time != nil {
		now, err := q.time.Result()
		if err != nil {
			return nil, fmt.Errorf("redisstore: time: %w", err)
		}
		p.now = now.UnixMicro()
	}
	if q.replication == nil {
		return p, nil
	}
	var err error
	if p.replication, err = q.replication.Result(); err != nil {
		return nil, identityError("INFO replication", "+info", err)
	}
	p.id = infoField(p.replication, "master_replid")
	switch role := infoField(p.replication, "role"); {
	case role == "slave": // it reports its primary's id
		return nil, errReplica
	case role != "master" || p.id == "":
		return nil, errors.New("redisstore: INFO replication does not identify a primary; " + skipAdvice)
	case infoField(p.replication, "min_slaves_good_slaves") == "0":
		return nil, errCutOff
	}
	epoch, err := q.epoch()
	if err != nil {
		return nil, err
	}
	p.stamp, p.clustered = stampOf(p.id, epoch, importing), epoch != ""
	return p, nil
}

// epoch returns the node's configuration epoch, which grows when it takes over
// a slot from a node that has taken one since. The id alone would allow this:
//
//  1. Node A makes a token, and its slot migrates to node B.
//  2. The token is deleted, but B fails over to a replica that still has it.
//  3. The slot migrates back, and A takes the token for its own.
func (q identityQuestion) epoch() (string, error) {
	if q.cluster == nil {
		return "", nil
	}
	info, err := q.cluster.Result()
	// NewFailoverClusterClient drives ordinary servers with a cluster client.
	if err != nil && !strings.Contains(err.Error(), "cluster support disabled") {
		return "", identityError("CLUSTER INFO", "+cluster|info", err)
	}
	return infoField(info, "cluster_my_epoch"), nil
}

func stampOf(id, epoch string, importing bool) string {
	text := append(make([]byte, 0, 80), id...)
	text = append(append(text, ' '), epoch...)
	if importing { // the epoch grows only when the migration ends
		text = append(text, " importing"...)
	}
	var sum [8]byte
	binary.BigEndian.PutUint64(sum[:], xxhash.Sum64(text))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

const skipAdvice = "if this server cannot, pass redisstore.SkipPrimaryCheck(), and accept that a failover or a restore can revive invalidated values"

func identityError(command, rule string, err error) error {
	return fmt.Errorf("redisstore: %s is needed to notice a failover: %w; allow it (ACL rule %s) or, %s", command, err, rule, skipAdvice)
}

// infoField finds one "name:value" line, without building a map of them all.
func infoField(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
