package level_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	rich "github.com/fanin-go/fanin/graph/internal/richgraph"
	"github.com/fanin-go/fanin/graph/level"
)

// aliases selects a field n times.
func aliases(n int, field string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "f%d:%s ", i, field)
	}
	return text.String()
}

// doubling is a document whose fragments select leaf 2^depth times.
func doubling(depth int, root, leaf string) string {
	text := "{" + root + "{...F0}}"
	for i := range depth {
		text += fmt.Sprintf(" fragment F%d on Thing{a:next{...F%d} b:next{...F%[2]d}}", i, i+1)
	}
	return text + fmt.Sprintf(" fragment F%d on Thing{%s}", depth, leaf)
}

func memory() (stats runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}

func TestALargeDocumentAllocatesNoMoreThanUnderGqlgen(t *testing.T) {
	for name, query := range map[string]string{
		"deep":                        "{thing" + strings.Repeat("{next", 500) + "{count}" + strings.Repeat("}", 501),
		"wide":                        "{things(n:3){" + aliases(300, "label") + "}}",
		"wide at the root":            "{" + aliases(300, "thing{count}") + "}",
		"fragments that multiply":     doubling(9, "thing", "count"),
		"the same over an empty list": doubling(14, "things(n:0)", "count"),
	} {
		cost := func(s *server) (data string, bytes uint64) {
			respond, before := s.start(t.Context(), script{}, query, nil), memory()
			data = string(respond().Data)
			return data, memory().TotalAlloc - before.TotalAlloc
		}
		want, limit := cost(serve(t, rich.NewExecutableSchema(config)))
		s := newServer(t)
		for _, limit := range []uint64{limit + limit/4, limit} { // the first run makes the plans
			data, bytes := cost(s)
			if data != want || bytes > limit+32<<10 {
				t.Errorf("%s: the same data: %t; %d bytes, want at most %d", name, data == want, bytes, limit)
			}
		}
	}
}

func TestPlansStayWithinTheirBound(t *testing.T) {
	for name, c := range map[string]struct {
		documents int
		query     string
	}{
		"long documents": {24, "{thing{count}} #" + strings.Repeat(" ", 2<<20)},
		"many fields":    {40, doubling(11, "thing", "count")},
		"long aliases":   {8, doubling(8, "thing", strings.Repeat("x", 20_000)+":count")},
	} {
		s, before := newServer(t), memory()
		for i := range c.documents {
			s.ask(script{}, fmt.Sprint(c.query, " #", i))
		}
		kept := int64(memory().HeapAlloc - before.HeapAlloc)
		if kept > level.MaxPlanBytes {
			t.Errorf("%s: %d MB are kept", name, kept>>20)
		}
	}
}

func TestOneDocumentsSettingsStayWithinItsAllowance(t *testing.T) {
	var declared, fields string
	for i := range 12 {
		declared += fmt.Sprintf("$v%d:Boolean! ", i)
		fields += fmt.Sprintf("f%d:count @skip(if:$v%[1]d) ", i)
	}
	query := "query(" + declared + "){thing{" + fields + "}}"
	s, before := newServer(t), memory()
	for setting := range 1 << 12 {
		variables, shown := map[string]any{}, 12
		for i := range 12 {
			variables[fmt.Sprint("v", i)] = setting>>i&1 == 1
			shown -= setting >> i & 1
		}
		if data := s.start(t.Context(), script{}, query, variables)().Data; strings.Count(string(data), ":0") != shown {
			t.Fatalf("%v: %s", variables, data)
		}
	}
	if kept := int64(memory().HeapAlloc - before.HeapAlloc); kept > 1<<20 {
		t.Errorf("%d kB are kept", kept>>10)
	}
}
