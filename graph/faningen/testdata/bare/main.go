package main

import (
	"context"
	"fmt"

	"github.com/99designs/gqlgen/graphql"
	"github.com/99designs/gqlgen/graphql/executor"

	"github.com/fanin-go/fanin/graph/internal/tally"
	"github.com/fanin-go/fanin/graph/scratch/bare/level"
	"github.com/fanin-go/fanin/graph/scratch/bare/level/text"
)

type root struct{}

func (root) Change() level.ChangeResolver           { return root{} }
func (root) Add(context.Context) (*text.Sum, error) { return &text.Sum{N: 1}, nil }

func main() {
	schema := level.NewLevelSchema(level.Config{Resolvers: root{}})
	ctx, server := graphql.StartOperationTrace(context.Background()), executor.New(schema)
	op, errs := server.CreateOperationContext(ctx, &graphql.RawParams{Query: "mutation {add {n}}"})
	if errs != nil {
		panic(errs)
	}
	respond, ctx := server.DispatchOperation(ctx, op)
	counts := schema.(interface{ Tally() *tally.Counts }).Tally()
	fmt.Println(string(respond(ctx).Data), counts.Operations.Load(), counts.FallbackOperations.Load())
}
