package servers

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Follow makes r a replica of primary, and waits for the first full copy.
func (r *Redis) Follow(ctx context.Context, primary *Redis) error {
	host, port, _ := net.SplitHostPort(primary.Addr)
	return r.replicate(ctx, primary, "replicaof", host, port)
}

// replicate sends r the command that makes it follow primary, until it is accepted.
func (r *Redis) replicate(ctx context.Context, primary *Redis, command ...any) error {
	// By default a primary waits five seconds for more replicas to turn up.
	if _, err := ask(ctx, primary.Addr, "config", "set", "repl-diskless-sync", "no"); err != nil {
		return err
	}
	if err := awaitReply(ctx, r.Addr, "OK", command...); err != nil {
		return err
	}
	return awaitReply(ctx, r.Addr, "master_link_status:up", "info", "replication")
}

// Ask sends one command, and returns the reply as text.
func (r *Redis) Ask(ctx context.Context, command ...any) (string, error) {
	return ask(ctx, r.Addr, command...)
}

// ask sends one command on a connection of its own, and returns the reply as text.
func ask(ctx context.Context, addr string, command ...any) (string, error) {
	client := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, DisableIdentity: true, MaxRetries: -1})
	defer client.Close()
	reply, err := client.Do(ctx, command...).Result()
	if err != nil {
		return "", fmt.Errorf("%v on %s: %w", command, addr, err)
	}
	return fmt.Sprint(reply), nil
}

// expect fails unless the command's reply contains want.
func expect(ctx context.Context, addr, want string, command ...any) error {
	reply, err := ask(ctx, addr, command...)
	if err == nil && !strings.Contains(reply, want) {
		return fmt.Errorf("%v on %s: no %q in %q", command, addr, want, reply)
	}
	return err
}

func awaitReply(ctx context.Context, addr, want string, command ...any) error {
	return await(ctx, func(ctx context.Context) error { return expect(ctx, addr, want, command...) })
}

func await(ctx context.Context, check func(context.Context) error) error {
	for limit := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if err := check(ctx); err == nil || ctx.Err() != nil || time.Now().After(limit) {
			return err
		}
	}
}
