// Package service puts one instance of the example together.
package service

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/example-server/data"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
)

// Layers returns the TTLs for "all", "process", "redis" or "none".
func Layers(name string) (loaders.Options, error) {
	const process, redis = time.Minute, 10 * time.Minute
	options, ok := map[string]loaders.Options{
		"all":     {ProcessTTL: process, RedisTTL: redis},
		"process": {ProcessTTL: process},
		"redis":   {RedisTTL: redis},
		"none":    {},
	}[name]
	if !ok {
		return options, fmt.Errorf("%q is no choice of layers; use all, process, redis or none", name)
	}
	return options, nil
}

// Service is one instance.
type Service struct {
	router     http.Handler
	group      *loaders.Group
	running    context.Context // ends when Shutdown begins
	stop       context.CancelFunc
	background sync.WaitGroup
}

// ServeHTTP closes websockets at shutdown, which [http.Server] leaves open.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") != "" {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(s.running, cancel)()
		r = r.WithContext(ctx)
	}
	s.router.ServeHTTP(w, r)
}

// Start prepares the database, and returns an instance that is ready to serve.
// It sets the config's Namespace.
func Start(ctx context.Context, pool *pgxpool.Pool, config loaders.Config, layers loaders.Options) (*Service, error) {
	dataset, err := data.Prepare(ctx, pool)
	if err != nil {
		return nil, err
	}
	config.Namespace = "example-" + dataset
	group, err := loaders.NewGroup(config)
	if err != nil {
		return nil, err
	}
	store, feed := data.NewStore(pool, group, layers), &data.Feed{}
	if err = outbox.Start(ctx, pool, group, outbox.Config{Schema: "fanin_example"}); err == nil {
		err = group.Check(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, group.Close(ctx))
	}

	s := &Service{router: routes(group, store, feed), group: group}
	s.running, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	listening := make(chan struct{})
	s.background.Go(func() { feed.Listen(s.running, pool.Config().ConnConfig, func() { close(listening) }) })
	select {
	case <-listening:
	case <-ctx.Done():
	}
	return s, nil
}

// Shutdown ends subscriptions, which would never drain, and then drains the
// server's requests and the loaders. The pools can be closed afterwards.
func (s *Service) Shutdown(ctx context.Context, server *http.Server) error {
	s.stop()
	err := server.Shutdown(ctx)
	s.background.Wait()
	return errors.Join(err, s.group.Close(ctx))
}
