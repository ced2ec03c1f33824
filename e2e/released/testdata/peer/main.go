// Command peer is one instance of a service. It is built against the released
// library and against the current one, and answers each line of its input with a line:
//
//	load LOADER ROW                               the layer that answered, and the value
//	invalidate LOADER ROW entity|kind|partition
//	apply                                         installs the triggers
//	relay [bare]                                  starts a relay; a bare one has no rules to watch the catalog for
//	stop                                          ends that relay
//	start                                         calls outbox.Start
//
// It exits at the first error, also at one that the library only logs.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
)

var (
	postgresURL = flag.String("postgres", "", "the database's URL")
	redisAddr   = flag.String("redis", "", "Redis's address")
	processTTL  = flag.Duration("process-ttl", time.Hour, "every loader's ProcessTTL")
	redisTTL    = flag.Duration("redis-ttl", time.Hour, "every loader's RedisTTL")
)

type peer struct {
	pool    *pgxpool.Pool
	group   *loaders.Group
	loaders map[string]loader
	outbox  outbox.Config
	stop    func()
}

func main() {
	flag.Parse()
	ctx := context.Background()
	p := &peer{
		pool: must(pgxpool.New(ctx, *postgresURL)),
		// The deadlines are long so that a busy machine cannot turn a hit into a miss.
		group: must(loaders.NewGroup(loaders.Config{
			Namespace: "shop", Store: redisstore.New(redis.NewClient(&redis.Options{Addr: *redisAddr})),
			ReadTimeout: time.Minute, WriteTimeout: time.Minute, Logger: slog.New(strict{slog.Default().Handler()}),
		})),
		loaders: map[string]loader{},
		outbox:  outbox.Config{Schema: "shop_outbox", MaxRows: 10},
	}
	p.declare()
	p.outbox.Rules = p.rules()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(p.do(ctx, strings.Fields(lines.Text())))
	}
}

func (p *peer) do(ctx context.Context, words []string) string {
	switch words[0] {
	case "load":
		return p.load(ctx, words[1], p.keys(ctx, must(strconv.Atoi(words[2]))))
	case "invalidate":
		check(p.loaders[words[1]].invalidate(ctx, p.keys(ctx, must(strconv.Atoi(words[2]))), words[3]))
	case "apply":
		check(must(outbox.New(p.outbox)).Apply(ctx, p.pool))
	case "relay":
		config := p.outbox
		if len(words) > 1 {
			config.Rules = nil
		}
		relaying, cancel := context.WithCancel(ctx)
		ended := make(chan error)
		go func() { ended <- must(outbox.New(config)).Relay(relaying, p.pool, p.group) }()
		p.stop = func() { cancel(); check(<-ended) }
		p.awaitRelay()
	case "stop":
		p.stop()
	case "start":
		check(p.start(ctx))
		p.awaitRelay()
	default:
		log.Fatalf("unknown command %q", words)
	}
	return "ok"
}

// awaitRelay waits for the process's first round, which may invalidate whole kinds.
func (p *peer) awaitRelay() {
	for p.group.Stats().Outbox == nil {
		time.Sleep(time.Millisecond)
	}
}

// strict exits at an error, and drops the rest.
type strict struct{ slog.Handler }

func (s strict) Handle(ctx context.Context, record slog.Record) error {
	if record.Level >= slog.LevelError {
		log.Fatal(s.Handler.Handle(ctx, record))
	}
	return nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
