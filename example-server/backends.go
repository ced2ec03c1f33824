package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers"
)

// backends connects to the servers that the environment names, or starts
// private ones. A real service needs only the first half of that.
type backends struct {
	closers []func()
}

func (b *backends) onClose(fn func()) { b.closers = append(b.closers, fn) }

func (b *backends) close() {
	for _, fn := range slices.Backward(b.closers) {
		fn()
	}
}

func (b *backends) postgres(ctx context.Context) (*pgxpool.Pool, error) {
	databaseURL, chosen := os.Getenv("DATABASE_URL"), "from DATABASE_URL"
	if databaseURL == "" {
		server, err := servers.StartPostgres()
		if err != nil {
			return nil, err
		}
		b.onClose(server.Close)
		databaseURL, chosen = server.URL, "private, downloaded: "+server.URL
		if server.Installed() {
			chosen = "private, from the installed binaries: " + server.URL
		}
	}
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return nil, fmt.Errorf("DATABASE_URL: %w", err)
	}
	b.onClose(pool.Close)
	fmt.Println("Postgres ", chosen)
	return pool, nil
}

func (b *backends) redis() (*redisstore.Store, error) {
	var storeOptions []redisstore.Option
	redisURL, chosen := os.Getenv("REDIS_URL"), "from REDIS_URL"
	if redisURL == "" {
		server, err := servers.StartRedis()
		switch {
		case err == nil:
			b.onClose(server.Close)
			redisURL, chosen = "redis://"+server.Addr, "private "+server.Program()
		case errors.Is(err, servers.ErrUnavailable):
			addr, err := b.miniredis()
			if err != nil {
				return nil, err
			}
			redisURL, chosen = "redis://"+addr, "miniredis, which is slow, since no redis-server is installed"
			storeOptions = append(storeOptions, redisstore.SkipPrimaryCheck())
		default:
			return nil, err
		}
		chosen += ": " + redisURL
	}
	options, err := redis.ParseURL(redisURL)
	if err != nil {
		if parse, ok := errors.AsType[*url.Error](err); ok {
			err = parse.Err // without the URL, and so without its password
		}
		return nil, fmt.Errorf("REDIS_URL: %w", err)
	}
	client := redis.NewClient(options)
	b.onClose(func() { client.Close() })
	fmt.Println("Redis    ", chosen)
	return redisstore.New(client, storeOptions...), nil
}

func (b *backends) miniredis() (addr string, err error) {
	server, err := miniredis.Run()
	if err != nil {
		return "", err
	}
	b.onClose(server.Close)
	// Its TTLs stand still unless they are moved.
	stopped := make(chan struct{})
	b.onClose(func() { close(stopped) })
	go func() {
		for {
			select {
			case <-time.After(time.Second):
				server.FastForward(time.Second)
			case <-stopped:
				return
			}
		}
	}()
	return server.Addr(), nil
}
