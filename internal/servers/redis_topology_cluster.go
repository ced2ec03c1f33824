package servers

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
)

// Cluster is a Redis Cluster whose primaries start with equal shares of the slots.
type Cluster struct {
	// Primaries and Replicas are named for the roles that they start with.
	// Replicas[i] follows Primaries[i].
	Primaries, Replicas []*Redis
}

// Replication says whether a cluster's primaries have replicas.
type Replication bool

// The choices of [Replication].
const (
	NoReplicas   Replication = false
	WithReplicas Replication = true
)

// Addrs returns the addresses of the first primaries.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.Primaries))
	for i, node := range c.Primaries {
		addrs[i] = node.Addr
	}
	return addrs
}

// Form joins fresh nodes, started with --cluster-enabled yes, into the cluster.
func (c *Cluster) Form(ctx context.Context) error {
	const slots = 16384
	nodes := slices.Concat(c.Primaries, c.Replicas)
	for i, node := range nodes {
		// Distinct epochs spare the nodes a slow election of them.
		commands := [][]any{{"cluster", "set-config-epoch", i + 1}}
		if n := len(c.Primaries); i < n {
			add := []any{"cluster", "addslots"}
			for slot := i * slots / n; slot < (i+1)*slots/n; slot++ {
				add = append(add, slot)
			}
			commands = append(commands, add)
		}
		for _, other := range nodes[:i] {
			host, port, _ := net.SplitHostPort(other.Addr)
			commands = append(commands, []any{"cluster", "meet", host, port})
		}
		for _, command := range commands {
			if _, err := ask(ctx, node.Addr, command...); err != nil {
				return err
			}
		}
	}
	for i, replica := range c.Replicas {
		id, err := ask(ctx, c.Primaries[i].Addr, "cluster", "myid")
		if err != nil {
			return err
		}
		if err := replica.replicate(ctx, c.Primaries[i], "cluster", "replicate", id); err != nil {
			return err
		}
	}
	return c.Settle(ctx)
}

// Settle waits until all nodes serve, and agree on who owns each slot.
func (c *Cluster) Settle(ctx context.Context) error {
	return await(ctx, func(ctx context.Context) error {
		var first []string
		for _, node := range slices.Concat(c.Primaries, c.Replicas) {
			if err := expect(ctx, node.Addr, "cluster_state:ok", "cluster", "info"); err != nil {
				return err
			}
			view, err := ask(ctx, node.Addr, "cluster", "nodes")
			if err != nil {
				return err
			}
			if first == nil {
				first = layout(view)
			} else if !slices.Equal(first, layout(view)) {
				return fmt.Errorf("the nodes disagree: %q and %q", first, layout(view))
			}
		}
		return nil
	})
}

// layout keeps the slots' owners from the reply to CLUSTER NODES.
func layout(view string) []string {
	var nodes []string
	for line := range strings.Lines(view) {
		if fields := strings.Fields(line); len(fields) > 8 {
			nodes = append(nodes, fmt.Sprint(fields[0], fields[8:]))
		}
	}
	slices.Sort(nodes)
	return nodes
}
