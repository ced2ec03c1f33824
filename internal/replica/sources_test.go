package replica_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/loaders/promexport"
	"github.com/fanin-go/fanin/middleware"
)

func TestEachTenantGetsItsOwnRows(t *testing.T) {
	c := newCluster(t, `
		insert into items values (0, 0);
		alter table items drop constraint items_pkey;
		insert into items values (1, 1), (1, 2);
		alter table items enable row level security;
		create policy own on items using (version::text = current_setting('app.tenant', true));
		create schema t1 authorization app; create table t1.items as select 1::int8 id, 1::int8 as version;
		create schema t2 authorization app; create table t2.items as select 1::int8 id, 2::int8 as version`)
	tenant := ""
	options := loaders.Options{Share: loaders.PartitionBy(func(context.Context) (string, error) { return tenant, nil })}
	for _, option := range []pg.Option{pg.SetPartition("app.tenant"), pg.SetSchema("t")} {
		for _, source := range []loaders.Source[int64, *item]{
			pg.One(c.db, itemsSQL, itemID, option, pg.Replicas(c.replica)),
			pg.OneFunc(c.db, queryItems, itemID, option, pg.Replicas(c.replica)),
		} {
			r := newReader(t, source, options)
			tenant = "1"
			r.usesReplica(1)
			tenant = "2"
			r.usesReplica(2)
			ok(t, c.standby.PauseReplay())
			c.exec("update items set id = 0 where id = 0")
			r.fallsBack(2, "behind")
			ok(t, c.standby.ResumeReplay())
		}
	}

	t.Run("also through a load that relies on the function's setting", func(t *testing.T) {
		inner := c.items()
		newReader(t, pg.OneFunc(c.db, func(ctx context.Context, conn pg.Conn, ids []int64) ([]item, error) {
			if _, err := queryItems(ctx, conn, ids); err != nil {
				return nil, err
			}
			if got, err := inner.loader.Load(ctx, 1); err == nil {
				return []item{*got}, nil
			}
			return nil, nil
		}, itemID, pg.SetPartition("app.tenant"), pg.Replicas(c.replica)), options).fallsBack(2, "failed")
	})
}

func TestTheDebugJSONAndTheMetricsShowWhereReadsWent(t *testing.T) {
	c := newCluster(t, "")
	r := c.items(c.replica)
	r.usesReplica(0)
	ok(t, c.standby.PauseReplay())
	r.fallsBack(c.write(), "behind")
	reads, registry := r.reads(), prometheus.NewPedanticRegistry()
	registry.MustRegister(promexport.NewCollector(r.group))
	for _, page := range []struct {
		http.Handler
		replica, behind string
	}{
		{middleware.Debug(r.group), `"replica":\s*%d\b`, `"behind":\s*%d\b`},
		{promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), `fanin_replica_batches_total{.*} %d\n`, `fanin_primary_batches_total{cause="behind".*} %d\n`},
	} {
		w := httptest.NewRecorder()
		page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		for _, want := range []string{fmt.Sprintf(page.replica, reads.Replica), fmt.Sprintf(page.behind, reads.Primary["behind"])} {
			if !regexp.MustCompile(want).Match(w.Body.Bytes()) {
				t.Errorf("no %s in\n%s", want, w.Body)
			}
		}
	}
}

func TestPagesAreReadFromAReplica(t *testing.T) {
	c := newCluster(t, "")
	source := pg.Pages[int64, item](c.db, "select *, pg_is_in_recovery() as standby from items where version = $1", pg.Paging{OrderBy: "id"}, pg.Replicas(c.replica))
	key := pg.PageKey[int64]{Size: 3}
	servertest.Eventually(t, "a replica gives the page", func() bool {
		edges := must(source.Fetch(t.Context(), loaders.Batch[pg.PageKey[int64]]{Keys: []pg.PageKey[int64]{key}}))[key].Edges
		if len(edges) != 3 || edges[2].Node.ID != 3 {
			t.Fatalf("got %+v", edges)
		}
		return edges[0].Node.Standby && source.Reads().Replica > 0
	})
}
