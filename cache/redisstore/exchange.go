package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

// request is one command, and the primary that answered it.
type request struct {
	cmd redis.Cmder
	key string // chooses the node
	by  *primary

	mints bool
	stamp string // the stamp that a mint was sent with
	asked bool   // its slot is migrating, and the key is not on the old node
}

// purpose says what an exchange needs besides its replies.
type purpose uint8

const (
	withTime purpose = iota
	catchingUp
	invalidating
)

// maxAttempts leaves room for MOVED, ASK, NOSCRIPT and a new stamp in a row.
const maxAttempts = 6

var errUnsettled = errors.New("redisstore: the primary or the slot's owner kept changing")

// exchange has every request answered, and first makes up for invalidations
// that a deposed primary took with it.
func (s *Store) exchange(ctx context.Context, namespace string, requests []request, why purpose) error {
	if s.refusal != nil {
		return s.refusal
	}
	ctx = redis.WithoutCache(ctx)
	for range maxAttempts {
		debt := s.history.debt(namespace)
		if debt.owed > debt.repaid {
			if err := s.reset(ctx, namespace); err != nil {
				return err
			}
			s.history.repay(namespace, debt.owed)
		}
		if err := s.send(ctx, namespace, requests, why); err != nil {
			return err
		}
		// Replies count only if they came after every reset that is owed.
		if s.history.debt(namespace).owed == debt.owed {
			return nil
		}
	}
	return errUnsettled
}

// reset voids every value of a namespace, in Redis and then in each process.
func (s *Store) reset(ctx context.Context, namespace string) error {
	for _, key := range [...]string{namespaceKey(namespace), logKey(namespace)} {
		if err := s.send(ctx, namespace, deletion(ctx, key), invalidating); err != nil {
			return err
		}
	}
	return nil
}

func deletion(ctx context.Context, key string) []request {
	return []request{{cmd: redis.NewIntCmd(ctx, "del", key), key: key}}
}

// send runs requests, and repeats those that the server told how to do better.
// It routes them itself, since a cluster client's pipeline does not say which
// node answered.
func (s *Store) send(ctx context.Context, namespace string, requests []request, why purpose) error {
	pending := make([]*request, len(requests))
	for i := range requests {
		pending[i] = &requests[i]
	}
	for range maxAttempts {
		err := s.scatter(ctx, namespace, pending, why)
		if err == nil {
			pending, err = s.unanswered(ctx, pending)
		}
		if err != nil && s.cluster != nil {
			s.cluster.ReloadState(ctx) // the node may have been replaced
		}
		if err != nil || len(pending) == 0 {
			return err
		}
	}
	return errUnsettled
}

// scatter sends each node its requests, all nodes at once.
func (s *Store) scatter(ctx context.Context, namespace string, requests []*request, why purpose) error {
	if s.server != nil {
		return s.roundTrip(ctx, namespace, s.server, requests, why)
	}
	byNode := make(map[*redis.Client][]*request)
	for _, r := range requests {
		var node *redis.Client // stays nil for a key in a migrating slot
		if !r.asked {
			var err error
			if node, err = s.cluster.MasterForKey(ctx, r.key); err != nil {
				return fmt.Errorf("redisstore: finding a key's node: %w", err)
			}
		}
		byNode[node] = append(byNode[node], r)
	}
	var trips errgroup.Group
	for node, requests := range byNode {
		if len(byNode) == 1 && node != nil { // as for every catch-up: spare the goroutine
			return s.roundTrip(ctx, namespace, node, requests, why)
		}
		trips.Go(func() error {
			if node != nil {
				return s.roundTrip(ctx, namespace, node, requests, why)
			}
			for i := range requests {
				if err := s.roundTrip(ctx, namespace, nil, requests[i:i+1], why); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return trips.Wait()
}

// roundTrip sends requests to node, and asks on the same connection who it
// is. With a nil node the cluster client follows ASK, and a transaction keeps
// the question with the request. Each request's own error is left in it.
func (s *Store) roundTrip(ctx context.Context, namespace string, node *redis.Client, requests []*request, why purpose) error {
	began := time.Now()
	var pipe redis.Pipeliner
	if node != nil {
		pipe = node.Pipeline()
	} else {
		pipe = s.cluster.TxPipeline()
	}
	for _, r := range requests {
		if r.mints && node != nil {
			r.stampWith(s.history.stampOf(node))
		}
		r.cmd.SetErr(nil)
		_ = pipe.Process(ctx, r.cmd) // only queues
	}
	var write *redis.IntCmd
	if why == catchingUp && node != nil {
		write = pipe.Del(ctx, absentKey(namespace))
	}
	// The question goes last. Asked first, a primary could answer it and then
	// load another's data before it ran the requests.
	question := s.askIdentity(ctx, pipe, why)
	if cmds, err := pipe.Exec(ctx); err != nil && failedWhole(cmds, err) {
		return s.commandError(requests[0].cmd.Name(), err)
	}
	by, err := question.answer(node == nil)
	if errors.Is(err, errReplica) && s.cluster != nil && allMoved(requests) {
		return nil
	}
	if s.server != nil && (errors.Is(err, errReplica) || write != nil && redis.IsReadOnlyError(write.Err())) {
		s.shedDemoted(namespace)
		return errReplica
	}
	if err != nil {
		return err
	}
	// After a failed snapshot Redis refuses even DEL, so no writer can mark the log.
	if write != nil && redis.HasErrorPrefix(write.Err(), "MISCONF") {
		return fmt.Errorf("redisstore: the server refuses invalidations, so its log is incomplete: %w", write.Err())
	}
	if !s.skipPrimaryCheck {
		s.history.observe(node, by)
		if why == invalidating {
			s.history.invalidatedOn(node, by, namespace)
		}
	}
	if lease := s.leaseFor(by.clustered); lease != nil && !allMoved(requests) {
		if by.reign, err = lease.confirm(ctx, by.id, began); err != nil {
			return err
		}
	}
	for _, r := range requests {
		r.by = by
	}
	return nil
}

// replied reports that err is a server's answer, and not a failure to get one.
func replied(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// failedWhole reports that err is the connection's or the server's (a wrong
// password, a busy script), and not one command's.
func failedWhole(cmds []redis.Cmder, err error) bool {
	if !replied(err) {
		return true
	}
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	differs := func(cmd redis.Cmder) bool { return cmd.Err() == nil || cmd.Err().Error() != err.Error() }
	return !moved && !asked && !slices.ContainsFunc(cmds, differs)
}

func allMoved(requests []*request) bool {
	for _, r := range requests {
		if _, moved := redis.IsMovedError(r.cmd.Err()); !moved {
			return false
		}
	}
	return true
}

// unanswered returns the requests that need another attempt, ready for it.
func (s *Store) unanswered(ctx context.Context, requests []*request) ([]*request, error) {
	again, reload := requests[:0], false
	for _, r := range requests {
		err := r.cmd.Err()
		if err == nil {
			if r.mints && r.stamp != r.by.stamp {
				r.stampWith(r.by.stamp)
				again = append(again, r)
			}
			continue
		}
		_, moved := redis.IsMovedError(err)
		_, asked := redis.IsAskError(err)
		switch {
		case moved && s.cluster != nil:
			reload = true
		case asked && s.cluster != nil:
			r.asked = true
			r.stampWith("") // replaces no token, until the new node's stamp is known
		case r.mints && redis.HasErrorPrefix(err, "NOSCRIPT"):
			r.sendSource()
		default:
			return nil, s.commandError(r.cmd.Name(), err)
		}
		again = append(again, r)
	}
	if reload {
		// Unlike ReloadState, ForEachMaster waits for the new map of slots.
		if err := s.cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil }); err != nil {
			return nil, fmt.Errorf("redisstore: reloading the cluster's slots: %w", err)
		}
	}
	return again, nil
}
