package replica

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/work"
)

// standby is what the sources on one primary's pool know of one replica's.
type standby struct {
	primary *primary
	pool    *pgxpool.Pool
	rest    backoff
	probing sync.Mutex // held by the one probe

	polls  work.Rounds[struct{}]
	polled time.Time // belongs to the polls, which run one at a time
	// replayed is the latest answer, and not the highest: the pool may change servers.
	replayed atomic.Int64
}

func newStandby(p *primary, pool *pgxpool.Pool) *standby {
	s := &standby{primary: p, pool: pool}
	s.polls.Run = s.poll
	return s
}

// state says why the replica should not be tried, and has it probed when that is due.
func (s *standby) state() outcome {
	cause, trial := s.rest.state(maxReplicaRest)
	if trial {
		s.probe(func() {})
	}
	return cause
}

// probe checks the replica in the background, unless that is being done.
func (s *standby) probe(passed func()) {
	if !s.probing.TryLock() {
		return
	}
	go func() {
		defer s.probing.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), minPatience)
		defer cancel()
		if err := s.lend(ctx, func(ctx context.Context, l *Lease) error { return l.Send(ctx) }); err != nil {
			otherwise := failed
			if ctx.Err() != nil {
				otherwise = unreachable
			}
			s.rest.fail(outcomeOf(err, otherwise), 0, maxReplicaRest)
			return
		}
		passed()
		s.rest.resume()
	}()
}

// lend asks the primary for its position, and runs read on a lease for it. An error
// that is the replica's fault is an outcome.
func (s *standby) lend(ctx context.Context, read func(context.Context, *Lease) error) error {
	at, err := s.primary.position(ctx)
	if err != nil {
		return err
	}
	s.await(ctx, at.lsn)
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return unreachable
	}
	defer conn.Release()
	lease := &Lease{Conn: conn.Conn(), at: at, replayed: &s.replayed}
	if err = read(ctx, lease); err != nil && lease.Conn.IsClosed() && lost(err) {
		return unreachable
	}
	return err
}

// A read waits up to maxLag for replay, which is asked at most once in pollEvery.
const maxLag, pollEvery = 20 * time.Millisecond, time.Millisecond

// await gives replay time to reach a position. It proves nothing: the lease's check does.
//
// It must not wait inside a statement. That has a snapshot, and replay stops at any
// record that removes a row which a snapshot can see, so each would wait for the other.
func (s *standby) await(ctx context.Context, lsn int64) {
	ctx, cancel := context.WithTimeout(ctx, maxLag)
	defer cancel()
	for s.replayed.Load() < lsn {
		if _, err := s.polls.Next(ctx); err != nil {
			return
		}
	}
}

func (s *standby) poll() (none struct{}, err error) {
	time.Sleep(time.Until(s.polled.Add(pollEvery)))
	s.polled = time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), minPatience)
	defer cancel()
	var replayed int64
	if err = s.pool.QueryRow(ctx, "select "+replayedSQL+" /* fanin */").Scan(&replayed); err == nil {
		s.replayed.Store(replayed)
	}
	return none, err
}
