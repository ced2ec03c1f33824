package main

import (
	"context"
	"fmt"
	"time"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// library is what a contender loads with.
type library int

const (
	viaFanin library = iota
	viaBridge
	viaGetOrLoad
	viaDataloadgen
	viaDataloader
	viaLists // no loader: a statement for each list that a batch resolver gets
	viaKeys  // no loader: a statement for each key
	viaMemory
)

// approach is a contender, apart from any workload.
type approach struct {
	name    string
	role    measure.Role
	library library
	wait    time.Duration
	// level runs the schema on fanin's executor, in place of gqlgen's.
	level bool
}

var (
	fanin          = approach{name: "fanin", role: measure.Subject}
	faninByLevel   = approach{name: "fanin", role: measure.Subject, level: true}
	faninOnGqlgen  = approach{name: "fanin on gqlgen's executor", role: measure.Gqlgen}
	usual          = approach{name: "dataloadgen 1ms", role: measure.Usual, library: viaDataloadgen, wait: time.Millisecond}
	batchResolvers = approach{name: "batch resolvers", role: measure.Peer, library: viaLists}
	queryPerKey    = approach{name: "a query per key", role: measure.Peer, library: viaKeys}
	floor          = approach{name: "memory", role: measure.Floor, library: viaMemory}
)

// loaderPeers returns both loader libraries at each wait, with usual.
func loaderPeers() []approach {
	peers := []approach{usual}
	for _, wait := range []time.Duration{time.Microsecond, 100 * time.Microsecond, 500 * time.Microsecond, time.Millisecond} {
		peers = append(peers, approach{name: fmt.Sprint("dataloader v7 ", wait), role: measure.Peer, library: viaDataloader, wait: wait})
		if wait != usual.wait {
			peers = append(peers, approach{name: fmt.Sprint("dataloadgen ", wait), role: measure.Peer, library: viaDataloadgen, wait: wait})
		}
	}
	return peers
}

func (a approach) isFanin() bool { return a.library <= viaGetOrLoad }

// caching is which layers a workload turns on.
type caching int

const (
	uncached    caching = iota
	warm                // the process layer and Redis
	halfWarm            // the process layer, for half of the keys
	processOnly         // one instance with no Redis
	redisOnly
)

// No entry expires during a run.
const processTTL, redisTTL = time.Hour, 2 * time.Hour

// stack is an approach that is set up for one workload.
type stack struct {
	approach
	*rig
	setUp
	namespace string
	group     *loaders.Group // nil for a peer
}

// setUp is what a workload asks of each contender's loaders.
type setUp struct {
	caching     caching
	partitioned bool
	private     bool
	staleness   time.Duration
	observer    loaders.Observer
}

// contender returns a's entry in a workload. start makes its runner.
func (r *rig) contender(a approach, with setUp, start func(*stack) (measure.Runner, error)) measure.Contender {
	name := a.name
	if with.caching != uncached && !a.isFanin() && a.library != viaMemory {
		name += " over sturdyc"
	}
	return measure.Contender{Name: name, Role: a.role, Start: func() (measure.Runner, error) {
		r.stacks++
		s := &stack{approach: a, rig: r, setUp: with, namespace: fmt.Sprint("bench", r.stacks)}
		if !a.isFanin() {
			return start(s)
		}
		config := loaders.Config{Namespace: s.namespace, MaxStaleness: with.staleness, Observer: with.observer}
		if with.caching != uncached && with.caching != processOnly {
			config.Store = redisstore.New(r.redis)
		}
		var err error
		if s.group, err = r.newGroup(config); err != nil {
			return measure.Runner{}, err
		}
		runner, err := start(s)
		runner.Watch = func() func() []string { return watch(s.group, r.verbose) }
		return runner, err
	}}
}

func (r *rig) newGroup(config loaders.Config) (*loaders.Group, error) {
	group, err := loaders.NewGroup(config)
	if err == nil {
		r.onClose(func() error { return group.Close(r.ctx) })
	}
	return group, err
}

// options sets only what has no default: who shares, and the TTLs.
func (s *stack) options() loaders.Options {
	o := loaders.Options{Share: loaders.Public, Version: "1"}
	switch {
	case s.partitioned:
		o.Share = loaders.PartitionBy(func(ctx context.Context) (string, error) { return tenant(ctx), nil })
	case s.private:
		o.Share = loaders.Sharing{}
	}
	switch s.caching {
	case warm:
		o.ProcessTTL, o.RedisTTL = processTTL, redisTTL
	case halfWarm:
		o.ProcessTTL, o.ProcessRamp = processTTL, new(50.0)
	case processOnly:
		o.ProcessTTL = processTTL
	case redisOnly:
		o.RedisTTL = redisTTL
	}
	return o
}

// request begins a request that does not come over HTTP.
func (s *stack) request() (ctx context.Context, done func()) {
	if s.isFanin() {
		return reqscope.Open(context.Background())
	}
	return context.Background(), func() {}
}

type tenantKey struct{}

func tenant(ctx context.Context) string {
	name, _ := ctx.Value(tenantKey{}).(string)
	return name
}
