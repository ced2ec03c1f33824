// Command example-server is a GraphQL and REST service on fanin. With no
// DATABASE_URL or REDIS_URL, it starts private servers.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/fanin-go/fanin/example-server/service"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/policyfile"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the address to listen on")
	cache := flag.String("cache", "all", "the layers to use: all, process, redis or none")
	policy := flag.String("policy", "", "a JSON `file` with a run-time policy, which is followed as it changes")
	flag.Parse()
	if err := run(*addr, *cache, *policy); err != nil {
		fmt.Fprintln(os.Stderr, "example-server:", err)
		os.Exit(1)
	}
}

func run(addr, cache, policyPath string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	layers, err := service.Layers(cache)
	if err != nil {
		return fmt.Errorf("-cache: %w", err)
	}
	var config loaders.Config
	if policyPath != "" {
		policy, err := policyfile.Open(policyPath)
		if err != nil {
			return err
		}
		defer policy.Close()
		config.Policy = policy
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	defer listener.Close()

	var backends backends
	defer backends.close()
	pool, err := backends.postgres(ctx)
	if err != nil {
		return err
	}
	if config.Store, err = backends.redis(); err != nil {
		return err
	}
	instance, err := service.Start(ctx, pool, config, layers)
	if err != nil {
		return err
	}

	server := &http.Server{Handler: instance, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	fmt.Printf("Try it    %[1]s/\nGraphiQL  %[1]s/graphiql\nGraphQL   %[1]s/query\nDebug     %[1]s/debug\n", "http://"+listener.Addr().String())
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	stop() // a second signal ends the process at once

	drain, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	return errors.Join(err, instance.Shutdown(drain, server))
}
