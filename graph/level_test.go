package graph_test

import (
	"path"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/fanin-go/fanin/graph/internal/testgraph"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
)

// newSchema picks the executor of each new service, so no test here is parallel.
var newSchema = testgraph.NewExecutableSchema

func useLevels(t *testing.T) {
	newSchema = testgraph.NewLevelSchema
	t.Cleanup(func() { newSchema = testgraph.NewExecutableSchema })
}

// The list has each test that runs an operation, but for that of gqlgen's worker limit.
func TestOnTheLevelExecutor(t *testing.T) {
	useLevels(t)
	for _, test := range []func(*testing.T){
		TestEachLoadHasItsOwnGraphQLError,
		TestSharedBatchsTimeoutQuotesNoKey,
		TestQueryUsesTheRequestsScope,
		TestQueryOpensAndClosesAScopeWithoutTheMiddleware,
		TestScopeClosesWhenAnotherExtensionPanics,
		TestQueriesPayNothingPerField,
		TestEachWebsocketOperationHasAFreshScope,
		TestStreamedOperationsStillUseTheCaches,
		TestDeferFlushesEarlyAndSharesOneBatch,
		TestScopeClosesWhenPostLeavesDeferredPayloadsUnread,
		TestMutationPayloadsShowEachWriteWithoutInvalidation,
		TestMutationRootFieldsStartWithAnEmptyMemo,
		TestFailedMutationDropsTheMemoToo,
		TestMutationPayloadKeepsItsMemo,
		TestUsageIsShownOnlyToThoseAllowed,
		TestResolverHelpers,
		TestEventsAndOperationsSeeAnotherInstancesWrite,
		TestResponseSaysWhenItUsedStaleData,
		TestEachEventIsFreshAndBatched,
		TestMemoryIsFlatOverTenThousandEvents,
		TestLoadBeforeAnEventArrivesDoesNotAgeIt,
		TestSubscriptionResolversGoroutineHasNoMemo,
		TestSubscriptionsScopeClosesWithItsStream,
		TestEventShowsAWriteThatIsNotYetInvalidated,
	} {
		t.Run(path.Ext(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name())[1:], test)
	}
}

// The schema's worker_limit of 10 would have gqlgen send about ten batches for each.
func TestALongListIsOneBatchOnTheLevelExecutor(t *testing.T) {
	useLevels(t)
	ids := toJSON(upTo(100))
	for _, query := range []string{
		`{posts(authors:` + ids + `){author{name}}}`,
		`{pages(authors:[` + ids + `,[]]){a:author{id} batchAuthor{name}}}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newService(t, loaders.Options{})
			loadertest.ExactBatches(t, s.group, 1, func() {
				if body := ask(t.Context(), s.handler(), query); strings.Count(body, `"user `) != 100 {
					t.Errorf("body = %.300s", body)
				}
			})
		})
	}
}
