package redisstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// links are the store's own connections to Sentinels, and to the servers that they name.
type links struct {
	failover *redis.FailoverOptions // may be nil
	// borrowing is set once a Sentinel has asked for a password that the store was not given.
	borrowing atomic.Bool

	mu      sync.Mutex // guards clients
	clients map[link]usedClient
}

type usedClient struct {
	*redis.Client
	used time.Time
}

type link struct {
	addr   string
	asUser bool // logs in as the user's client does
}

func (l *links) askSentinel(ctx context.Context, user *redis.Options, addr string, cmds ...redis.Cmder) error {
	to := link{addr: addr, asUser: l.borrowing.Load()}
	pipe := l.get(user, to).Pipeline()
	_ = pipe.BatchProcess(ctx, cmds...) // only queues
	_, err := pipe.Exec(ctx)
	if redis.IsAuthError(err) && l.failover == nil && !to.asUser {
		// Sentinels often share the primary's password. They learn nothing from
		// it, since they log in there themselves.
		l.borrowing.Store(true)
		for _, cmd := range cmds {
			cmd.SetErr(nil)
		}
		return l.askSentinel(ctx, user, addr, cmds...)
	}
	return err
}

func (l *links) get(user *redis.Options, to link) *redis.Client {
	l.mu.Lock()
	defer l.mu.Unlock()
	client := l.clients[to].Client
	if client == nil {
		client = redis.NewClient(l.options(user, to))
	}
	l.clients[to] = usedClient{client, time.Now()}
	return client
}

func (l *links) options(user *redis.Options, to link) *redis.Options {
	options := &redis.Options{
		Addr: to.addr, ClientName: user.ClientName, TLSConfig: user.TLSConfig, Protocol: 2, DisableIdentity: true,
		// The next poll is the retry.
		MaxRetries: -1, DialerRetries: 1, DialTimeout: leaseTime, ContextTimeoutEnabled: true,
		PoolSize: 8, PipelinePoolSize: -1, ReadBufferSize: 4096, WriteBufferSize: 4096,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if f := l.failover; f != nil {
		options.Dialer, options.OnConnect = f.Dialer, f.OnConnect
		options.Username, options.Password, options.AuthEmptyPassword = f.SentinelUsername, f.SentinelPassword, f.SentinelAuthEmptyPassword
	}
	if to.asUser {
		options.Username, options.Password, options.AuthEmptyPassword = user.Username, user.Password, user.AuthEmptyPassword
		options.CredentialsProvider, options.CredentialsProviderContext = user.CredentialsProvider, user.CredentialsProviderContext
		options.StreamingCredentialsProvider, options.OnConnect = user.StreamingCredentialsProvider, user.OnConnect
	}
	return options
}

// closeUnused closes the clients that nobody has got for that long.
func (l *links) closeUnused(age time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for to, client := range l.clients {
		if time.Since(client.used) >= age {
			_ = client.Close()
			delete(l.clients, to)
		}
	}
}
