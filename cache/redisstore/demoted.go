package redisstore

import (
	"context"
	"sync"
	"time"
)

// shedDemoted makes the client drop its connections to a server that has become
// a replica, so that it dials its address again. go-redis drops one only after a
// READONLY reply, which reads never get, so this sends writes that change nothing.
func (s *Store) shedDemoted(namespace string) {
	if !s.shedding.CompareAndSwap(false, true) {
		return
	}
	stats := s.server.PoolStats()
	pipelined := stats.TotalConns
	if stats.PipelineStats != nil { // pipelines have a pool of their own, and spill into the other
		pipelined = stats.PipelineStats.TotalConns
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		var writes sync.WaitGroup
		for range stats.TotalConns {
			writes.Go(func() { s.server.Del(ctx, absentKey(namespace)) })
		}
		for range pipelined {
			writes.Go(func() {
				pipe := s.server.Pipeline()
				pipe.Del(ctx, absentKey(namespace))
				_, _ = pipe.Exec(ctx)
			})
		}
		writes.Wait()
		// The address may lead to a replica for good: do not redial it without pause.
		time.AfterFunc(250*time.Millisecond, func() { s.shedding.Store(false) })
	}()
}
