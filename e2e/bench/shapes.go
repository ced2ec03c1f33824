package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/99designs/gqlgen/graphql"

	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
	"github.com/fanin-go/fanin/e2e/bench/internal/schema/shapes"
	"github.com/fanin-go/fanin/graph"
	"github.com/fanin-go/fanin/loaders"
)

// queryShape is a kind of query that the level executor was not tuned on.
type queryShape struct {
	name, title string
	// bodies are sent in turn.
	bodies     [][]byte
	queryCache int // default: queryCache
	traced     bool
}

func shapeWorkloads() (all []workload) {
	for _, q := range queryShapes() {
		for _, clients := range []int{1, 16} {
			t := traffic{clients: clients}
			all = append(all, workload{
				name: fmt.Sprintf("shapes/%s/%d", q.name, clients), title: q.title + ": " + t.crowdSize(),
				metric: t.metric(), targets: []measure.Target{measure.Faster(1, measure.Gqlgen)},
				contenders: func(r *rig) ([]measure.Contender, error) { return q.contenders(r, clients) },
			})
		}
	}
	return all
}

func queryShapes() []queryShape {
	const item = "id name owner { name }"
	var (
		scalars   string
		documents [][]byte
	)
	for i := range 40 {
		scalars += fmt.Sprintf(" %c%d", "soifb"[i%5], i/5+1)
	}
	for i := range 1000 {
		documents = append(documents, body(fmt.Sprintf("{ page%d: items(first: 5) { %s } }", i, item), nil))
	}
	one := func(query string) [][]byte { return [][]byte{body(query, nil)} }
	entities := func(typename, selection string) [][]byte {
		query := fmt.Sprintf("query($keys: [_Any!]!) { _entities(representations: $keys) { ... on %s { %s } } }", typename, selection)
		return [][]byte{body(query, mapped(sequence(-1, 100), func(id int64) entityKey { return entityKey{typename, id} }))}
	}
	return []queryShape{
		{name: "relay", title: "A Relay connection of 50 edges",
			bodies: one("{ connection(first: 50) { edges { cursor node { " + item + " } } pageInfo { hasNextPage endCursor } } }")},
		{name: "scalars", title: "20 objects of forty scalar fields", bodies: one("{ records(first: 20) {" + scalars + " } }")},
		{name: "times", title: "50 objects of two times and two UUIDs", bodies: one("{ items(first: 50) { uuid revision created updated } }")},
		{name: "unions", title: "A list of 50 from a union of two types",
			bodies: one("{ search(first: 50) { __typename ... on Item { " + item + " } ... on Owner { id name } } }")},
		{name: "directives", title: "50 objects with a directive on every field", bodies: one("{ guarded(first: 50) { id name parent { name } } }")},
		{name: "tracing", title: "50 objects, and a field middleware that makes a span for every field",
			bodies: one("{ items(first: 50) { " + item + " } }"), traced: true},
		{name: "sleep", title: "50 resolvers that sleep for 1 ms, beside 50 that load", bodies: one("{ items(first: 50) { slept " + item + " } }")},
		{name: "compute", title: "50 resolvers that hash up to 64 KiB, beside 50 that load", bodies: one("{ items(first: 50) { computed " + item + " } }")},
		{name: "documents-100", title: "1,000 different documents, and a query cache of 100", bodies: documents},
		{name: "documents-1000", title: "1,000 different documents, and a query cache of 1,000", bodies: documents, queryCache: 1000},
		{name: "root-scalar", title: "One scalar at the root", bodies: one("{ version }")},
		{name: "list", title: "A list of 10,000", bodies: one("{ items(first: 10000) { " + item + " } }")},
		{name: "entities", title: "100 federation entities, resolved one by one", bodies: entities("Owner", "id name")},
		{name: "entities-multi", title: "100 federation entities, resolved in one call", bodies: entities("Item", item)},
	}
}

type entityKey struct {
	Typename string `json:"__typename"`
	ID       int64  `json:"id"`
}

func body(query string, keys []entityKey) []byte {
	request := struct {
		Query     string                 `json:"query"`
		Variables map[string][]entityKey `json:"variables,omitempty"`
	}{Query: query}
	if keys != nil {
		request.Variables = map[string][]entityKey{"keys": keys}
	}
	encoded, _ := json.Marshal(request)
	return encoded
}

// contenders must give the answers of a third server, on gqlgen's executor, so
// that one is checked even when it runs alone.
func (q queryShape) contenders(r *rig, clients int) ([]measure.Contender, error) {
	group, err := r.newGroup(loaders.Config{})
	if err != nil {
		return nil, err
	}
	reference := q.server(r, faninOnGqlgen, group)
	answers := mapped(q.bodies, func(body []byte) []byte { return post(reference, body) })
	for i, answer := range answers {
		if !bytes.HasPrefix(answer, []byte(`{"data":{`)) { // errors come first
			return nil, fmt.Errorf("%w to %.200s: %.200s", errWrongAnswer, q.bodies[i], answer)
		}
	}
	return mapped([]approach{faninByLevel, faninOnGqlgen}, func(a approach) measure.Contender {
		return r.contender(a, setUp{}, func(s *stack) (measure.Runner, error) {
			server := q.server(r, a, s.group)
			ask := func(turn int) error {
				if i := turn % len(answers); !bytes.Equal(post(server, q.bodies[i]), answers[i]) {
					return fmt.Errorf("%w to %.200s", errWrongAnswer, q.bodies[i])
				}
				return nil
			}
			for turn := range answers { // fills the query cache
				if err := ask(turn); err != nil {
					return measure.Runner{}, err
				}
			}
			return measure.Timed(clients, ask), nil
		})
	}), nil
}

func (q queryShape) server(r *rig, a approach, group *loaders.Group) http.Handler {
	server := graphServer(executor(a, shapes.NewLevelSchema, shapes.NewExecutableSchema)(shapesConfig(group)), cmp.Or(q.queryCache, queryCache))
	server.Use(graph.Extension(group))
	if q.traced {
		tracer := newTelemetry(r).provider.Tracer("bench")
		server.AroundFields(func(ctx context.Context, next graphql.Resolver) (any, error) {
			ctx, span := tracer.Start(ctx, graphql.GetFieldContext(ctx).Path().String())
			defer span.End()
			return next(ctx)
		})
	}
	return server
}

// post calls the handler with no network between. As in net/http, the request's
// context ends with it.
func post(server http.Handler, body []byte) []byte {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "/query", bytes.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	response := httptest.NewRecorder()
	server.ServeHTTP(response, request)
	return response.Body.Bytes()
}
