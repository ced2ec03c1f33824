package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/example-server/data"
	"github.com/fanin-go/fanin/internal/servers"
)

//go:embed tables.sql
var tablesSQL string

// closers undoes a set-up, last step first.
type closers []func() error

func (c *closers) onClose(step func() error) { *c = append(*c, step) }

func (c *closers) stopOnClose(stop func()) { c.onClose(func() error { stop(); return nil }) }

func (c *closers) close() {
	for _, step := range slices.Backward(*c) {
		if err := step(); err != nil {
			fmt.Fprintln(os.Stderr, "bench: closing:", err)
		}
	}
}

// lab is the servers and the data that all workloads share.
type lab struct {
	closers
	databaseURL, redisAddr string
	versions               string
	data                   *dataset
}

func startLab(ctx context.Context) (*lab, error) {
	l := &lab{}
	if err := l.start(ctx); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *lab) start(ctx context.Context) error {
	redisServer, err := servers.StartRedis()
	if err != nil {
		return err
	}
	l.stopOnClose(redisServer.Close)
	postgres, err := servers.StartPostgres()
	if err != nil {
		return err
	}
	l.stopOnClose(postgres.Close)
	l.databaseURL, l.redisAddr = postgres.URL, redisServer.Addr

	pool, err := pgxpool.New(ctx, postgres.URL)
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := data.Prepare(ctx, pool); err != nil {
		return err
	}
	if _, err := pool.Exec(ctx, tablesSQL); err != nil {
		return err
	}
	var version string
	if err := pool.QueryRow(ctx, "select split_part(current_setting('server_version'), ' ', 1)").Scan(&version); err != nil {
		return err
	}
	client := redis.NewClient(&redis.Options{Addr: l.redisAddr})
	defer client.Close()
	l.versions = fmt.Sprintf("Postgres %s, Redis %s", version, client.InfoMap(ctx, "server").Item("Server", "redis_version"))
	l.data, err = readDataset(ctx, pool)
	return err
}
