package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/fanin-go/fanin/"

// dependencies returns what a package compiles beside the standard library.
func dependencies(name string) []string {
	listed := must(exec.Command("go", "list", "-deps", "-f", "{{if and .DepOnly (not .Standard)}}{{.ImportPath}}{{end}}", module+name).Output())
	return strings.Fields(string(listed))
}

func TestImportsPointOneWay(t *testing.T) {
	adapters := []string{"/pgx/", "go-redis", "gqlgen", "prometheus", "opentelemetry", "/dataloader/", "go-chi"}
	above := []string{module + "middleware", module + "graph", module + "example-server", module + "internal/servers"}
	for name, forbidden := range map[string][]string{
		"internal/scope":   {""},
		"cache":            slices.Concat(adapters, above, []string{module + "loaders", module + "reqscope", module + "internal/scope"}),
		"cache/redisstore": slices.Concat(above, []string{module + "loaders", "/pgx/", "gqlgen"}),
		"loaders":          slices.Concat(adapters, above),
		"loaders/pg":       slices.Concat(above, []string{"go-redis", "gqlgen"}),
		"loaders/sqldb":    slices.Concat(adapters, above),
		"loaders/outbox":   slices.Concat(above, []string{"go-redis", "gqlgen"}),
		"middleware":       slices.Concat(adapters, above),
		"graph":            {module + "middleware", module + "example-server", "/pgx/", "go-redis", "prometheus", "opentelemetry"},
	} {
		for _, dependency := range dependencies(name) {
			if slices.ContainsFunc(forbidden, func(part string) bool { return strings.Contains(dependency, part) }) {
				t.Errorf("%s compiles %s", name, dependency)
			}
		}
	}
	if got := dependencies("reqscope"); !slices.Equal(got, []string{module + "internal/scope"}) {
		t.Errorf("reqscope compiles %q", got)
	}
}
