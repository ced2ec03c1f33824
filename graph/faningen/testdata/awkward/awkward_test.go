package awkward

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/99designs/gqlgen/graphql"
	"github.com/99designs/gqlgen/graphql/executor"

	"github.com/fanin-go/fanin/graph/internal/tally"
	"github.com/fanin-go/fanin/graph/scratch/awkward/value"
)

// The test that copies this folder declares made as Made or *Made.

type root struct{}

func (root) Query() QueryResolver { return query{} }
func (root) Shelf() ShelfResolver { return shelf{} }
func (root) Made() MadeResolver   { return twins{} }

type (
	query struct{}
	shelf struct{}
	twins struct{}
)

func decode[T any](text string) (v T, err error) {
	err = json.Unmarshal([]byte(text), &v)
	return v, err
}

func (query) One(context.Context) (made, error) { return decode[made](`{"n": 1, "part": {"n": 2}}`) }

func (query) Made(context.Context) ([]made, error) {
	return decode[[]made](`[{"n": 1, "part": {"n": 2}, "parts": [{"n": 3}, {"n": 4}]}, {"n": 5, "part": {"n": 6}}]`)
}

func (query) Find(_ context.Context, filter map[string]any) (*value.Book, error) {
	name, err := json.Marshal(filter)
	return &value.Book{Name: string(name)}, err
}

func (query) Shelf(context.Context) (*Shelf, error) {
	a, b := value.Book{Name: "a"}, value.Book{Name: "<b>\n"}
	return &Shelf{
		hidden: hidden{3}, Far: &Far{new(4)}, ID: 1, Serial: 2, Title: "Title", secret: "s", Label: new(Label("l")), Note: new("n"), Open: true,
		Weight: 1e21, Since: time.Unix(1, 0).UTC(), Sized: &a, Top: &b, Things: []value.Thing{a, &b, nil, (*value.Book)(nil)},
		Grid: [][]value.Book{{a, b}, nil, {}}, Loose: map[string]any{"name": "m", "book": a},
	}, nil
}

func (shelf) Secret(_ context.Context, s *Shelf) (string, error) { return s.secret, nil }

func (twins) Twin(_ context.Context, parents []*Made, plus int) (all []*Made, _ error) {
	for _, parent := range parents {
		all = append(all, &Made{N: parent.N + plus})
	}
	return all, nil
}

func answer(t *testing.T, schema graphql.ExecutableSchema, document string) string {
	ctx, server := graphql.StartOperationTrace(t.Context()), executor.New(schema)
	op, errs := server.CreateOperationContext(ctx, &graphql.RawParams{Query: document})
	if errs != nil {
		t.Fatal(errs)
	}
	respond, ctx := server.DispatchOperation(ctx, op)
	response := respond(ctx)
	lines := strings.Split(response.Errors.Error(), "\n")
	slices.Sort(lines)
	return string(response.Data) + strings.Join(lines, "\n")
}

func TestSameAnswers(t *testing.T) {
	documents := []string{
		`{shelf {id serial title label note open full weight since shout secret promoted behind}}`,
		`{shelf {sized(by: 1) {name} top {name} bottom @quiet {name} things {__typename name} grid {name} loose {name book {name}}}}`,
		`{one {n part {n} twin {n}} made {n part {n} parts {n} twin(plus: 2) {n twin {n}}}}`,
	}
	if parsedSchema.Query.Fields.ForName("find") != nil {
		documents = append(documents, `{find(name: "a") {name}}`)
	}
	tag := func(ctx context.Context, _ any, next graphql.Resolver, _ *string, _ *int, _ *string) (any, error) {
		return next(ctx)
	}
	for _, directives := range []DirectiveRoot{{}, {Tag: tag}} {
		config := Config{Resolvers: root{}, Directives: directives}
		schema := NewLevelSchema(config)
		for _, document := range documents {
			if got, want := answer(t, schema, document), answer(t, NewExecutableSchema(config), document); got != want {
				t.Errorf("%s\n got %s\nwant %s", document, got, want)
			}
		}
		// Only the book in the map is left to gqlgen.
		counts := schema.(interface{ Tally() *tally.Counts }).Tally()
		if operations, left := counts.Operations.Load(), counts.FallbackFields.Load(); int(operations) != len(documents) || left != 1 {
			t.Errorf("the engine took %d operations, and left %d fields", operations, left)
		}
	}
}
