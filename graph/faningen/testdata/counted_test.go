package counted

import (
	"fmt"
	"sync"
	"testing"

	"github.com/99designs/gqlgen/graphql"

	"github.com/fanin-go/fanin/graph/internal/tally"
)

var tallies sync.Map

// counted remembers the counts of each schema that a constructor makes.
func counted[C any](construct func(C) graphql.ExecutableSchema) func(C) graphql.ExecutableSchema {
	return func(config C) graphql.ExecutableSchema {
		schema := construct(config)
		tallies.Store(schema.(interface{ Tally() *tally.Counts }).Tally(), nil)
		return schema
	}
}

func TestMain(m *testing.M) {
	m.Run()
	var operations, leftOperations, leftFields uint64
	for key := range tallies.Range {
		counts := key.(*tally.Counts)
		operations += counts.Operations.Load()
		leftOperations += counts.FallbackOperations.Load()
		leftFields += counts.FallbackFields.Load()
	}
	fmt.Println("\nlevel:", operations, leftOperations, leftFields)
}
