package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/example-server/service"
	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
)

func TestMain(m *testing.M) { servertest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// seededURL is filled once, because that takes seconds. Tests run one at a
// time, and each writes rows of its own. seededFor has those that have used it,
// so that one which -count repeats gets a new database.
var (
	seededURL string
	seededFor map[string]*testing.T
)

// deployment is a database and a Redis that instances share.
type deployment struct {
	t     *testing.T
	db    *pgxpool.Pool // for outside writes
	redis *servers.Redis
}

func deploy(t *testing.T) *deployment {
	if earlier := seededFor[t.Name()]; seededURL == "" || earlier != nil && earlier != t {
		seededURL, seededFor = servertest.Postgres(t), map[string]*testing.T{}
	}
	seededFor[t.Name()] = t
	d := &deployment{t: t, db: must(pgxpool.New(t.Context(), seededURL)), redis: servertest.Redis(t)}
	t.Cleanup(d.db.Close)
	return d
}

func (d *deployment) exec(sql string, args ...any) { must(d.db.Exec(d.t.Context(), sql, args...)) }

// lock holds every read of a table until the returned function is called.
func (d *deployment) lock(table string) (unlock func()) {
	tx := must(d.db.Begin(d.t.Context()))
	must(tx.Exec(d.t.Context(), "lock table fanin_example."+table))
	unlock = func() { _ = tx.Rollback(context.Background()) }
	d.t.Cleanup(unlock)
	return unlock
}

// instance is one example server, reached over HTTP.
type instance struct {
	t       *testing.T
	url     string
	handler http.Handler
	pool    *pgxpool.Pool
	reads   atomic.Int64 // the loaders' SQL statements
}

var loaderSQL = regexp.MustCompile(`from fanin_example\.(orgs|users|posts|comments|notes|post_tags)\b`)

func (in *instance) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	if loaderSQL.MatchString(query.SQL) {
		in.reads.Add(1)
	}
	return ctx
}

func (*instance) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (d *deployment) start(cache string, tune ...func(*loaders.Config)) *instance {
	in := &instance{t: d.t}
	poolConfig := d.db.Config()
	poolConfig.MaxConns, poolConfig.ConnConfig.Tracer = 4, in
	in.pool = must(pgxpool.NewWithConfig(d.t.Context(), poolConfig))
	client := redis.NewClient(&redis.Options{Addr: d.redis.Addr})
	// The deadlines are long so that a busy machine cannot turn a hit into a miss.
	config := loaders.Config{
		Store: redisstore.New(client), ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second,
		Logger: slog.New(slog.DiscardHandler),
	}
	for _, tune := range tune {
		tune(&config)
	}
	started := must(service.Start(d.t.Context(), in.pool, config, must(service.Layers(cache))))
	server := httptest.NewServer(started)
	in.url, in.handler = server.URL, started
	d.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if err := started.Shutdown(ctx, server.Config); err != nil {
			d.t.Error(err)
		}
		server.Close()
		client.Close()
		in.pool.Close()
	})
	return in
}

var httpClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Second}}

// send returns a response's status and body. headers are names and values.
func (in *instance) send(ctx context.Context, method, path string, body []byte, headers ...string) (int, string, error) {
	request := must(http.NewRequestWithContext(ctx, method, in.url+path, bytes.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, strings.TrimSpace(string(text)), err
}

func (in *instance) get(path string, headers ...string) (int, string) {
	status, body, err := in.send(in.t.Context(), http.MethodGet, path, nil, headers...)
	if err != nil {
		in.t.Error(err)
	}
	return status, body
}

func operation(query string) []byte { return must(json.Marshal(map[string]string{"query": query})) }

// post returns the whole response to an operation.
func (in *instance) post(query string, headers ...string) string {
	_, body, err := in.send(in.t.Context(), http.MethodPost, "/query", operation(query), headers...)
	if err != nil {
		in.t.Error(err)
	}
	return body
}

// query is post for an operation that must succeed.
func (in *instance) query(format string, args ...any) string {
	in.t.Helper()
	body := in.post(fmt.Sprintf(format, args...))
	if !strings.HasPrefix(body, `{"data":{`) {
		in.t.Errorf("%s: %.500s", fmt.Sprintf(format, args...), body)
	}
	return body
}

func (in *instance) feed(after, first int) string {
	return in.query(`{ posts(after: %d, first: %d) { id title author { name org { name } } comments { body author { name org { name } } } } }`, after, first)
}

func (in *instance) name(id int) string {
	var response struct {
		Data struct{ User struct{ Name string } }
	}
	_ = json.Unmarshal([]byte(in.query(`{ user(id: %d) { name } }`, id)), &response) // query has reported a bad body
	return response.Data.User.Name
}

func (in *instance) stats() (stats loaders.Stats) {
	_, body := in.get("/debug")
	if err := json.Unmarshal([]byte(body), &stats); err != nil {
		in.t.Errorf("/debug: %v in %s", err, body)
	}
	return stats
}

// total adds up one counter of all loaders.
func (in *instance) total(counter func(loaders.LoaderStats) uint64) (sum uint64) {
	for _, loader := range in.stats().Loaders {
		sum += counter(loader)
	}
	return sum
}

func processHits(l loaders.LoaderStats) uint64 { return l.ProcessHits }
func redisHits(l loaders.LoaderStats) uint64   { return l.RedisHits }
func sourceKeys(l loaders.LoaderStats) uint64  { return l.SourceKeys }

// statements returns how many loader statements fn caused.
func (in *instance) statements(fn func()) int64 {
	before := in.reads.Load()
	fn()
	return in.reads.Load() - before
}

func wantIn(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %.500s\nwant it to hold %s", got, want)
	}
}
