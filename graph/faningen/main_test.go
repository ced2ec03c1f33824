package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const rerun = "go run " + faninPath + "/graph/faningen generate"

// awkward returns a module with testdata/awkward, whose exec package has its models.
func awkward(t *testing.T, made string) module {
	t.Helper()
	m := newModule(t)
	must(t, os.CopyFS(filepath.Join(m.dir, "awkward"), os.DirFS("testdata/awkward")))
	m.write(t, "awkward/made_test.go", "package awkward\ntype made = "+made)
	return m
}

func (m module) test(t *testing.T) {
	t.Helper()
	m.run(t, "awkward", "go", "test", "-vet=off", "-ldflags=-s -w")
}

func TestEveryOptionChanged(t *testing.T) {
	t.Parallel()
	m := awkward(t, "Made")
	m.edit(t, "awkward/gqlgen.yml", `exec:.*`, `exec: {layout: follow-schema, dir: ., package: awkward, worker_limit: 1}
omit_slice_element_pointers: true
omit_panic_handler: true
omit_complexity: true
omit_getters: true
resolvers_always_return_pointers: false
struct_fields_always_pointers: false
use_function_syntax_for_execution_context: true`)
	m.write(t, "awkward/inline.graphql", "directive @inlineArguments on ARGUMENT_DEFINITION\n\"a `quoted` word\"\r\n"+
		`input Filter @goModel(model: "map[string]any") { name: String }
directive @goModel(model: String) on INPUT_OBJECT
extend type Query { find(filter: Filter @inlineArguments): Book }`)
	m.run(t, "awkward", m.build(t, faninPath+"/graph/faningen"))
	m.test(t)
}

// bare returns a module with a schema that has no Query, and a program that prints
// the engine's counts after one mutation.
func bare(t *testing.T) module {
	t.Helper()
	m := newModule(t)
	must(t, os.CopyFS(filepath.Join(m.dir, "bare"), os.DirFS("testdata/bare")))
	return m
}

func TestSchemaWithoutQuery(t *testing.T) {
	t.Parallel()
	m := bare(t)
	m.run(t, "bare", m.build(t, faninPath+"/graph/faningen"))
	if got, want := m.run(t, "bare", "go", "run", "-ldflags=-s -w", "."), `{"add":{"n":1}} 1 0`; !strings.Contains(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestUntestedGqlgenRunsEveryOperation(t *testing.T) {
	t.Parallel()
	m := bare(t)
	out := m.run(t, "bare", "go", "run", "-ldflags=-s -w -X "+faninPath+"/graph/faningen/levelgen.tested=v0.1.0", faninPath+"/graph/faningen")
	if !strings.Contains(out, "leaves every operation to gqlgen") {
		t.Errorf("no warning in %q", out)
	}
	if got, want := m.run(t, "bare", "go", "run", "-ldflags=-s -w", "."), `{"add":{"n":1}} 0 1`; !strings.Contains(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestOutOfDateFile(t *testing.T) {
	t.Parallel()
	m := awkward(t, "*Made")
	faningen, gqlgen := m.build(t, faninPath+"/graph/faningen"), m.build(t, gqlgenPath)
	m.run(t, "awkward", faningen, "generate")
	m.test(t)
	const table, config, schema = "awkward/fanin_level.go", "awkward/gqlgen.yml", "awkward/schema.graphql"
	if strings.Contains(m.read(t, table), "Unreachable") {
		t.Error("the table has a type that no operation can reach")
	}
	m.write(t, "start/main.go", `package main
import "`+modulePath+`/awkward"
func main() { awkward.NewLevelSchema(awkward.Config{}) }`)

	for _, c := range []struct{ name, file, pattern, replacement, want string }{
		{"version", table, `Gqlgen: "[^"]+"`, `Gqlgen: "v0.17.1"`, "generated for gqlgen v0.17.1"},
		{"embedded schema", schema, `type Part {`, `type Part { m: Int`, "the schema has changed"},
		{"resolver", config, `resolver: false`, `resolver: true`, "bound fields have changed"},
		{"method", config, `fieldName: Shout`, `fieldName: Whisper`, "bound fields have changed"},
		{"booleans swapped", config, `(?s)Open(.*)Full`, `Full${1}Open`, "Shelf.open is bound in another way"},
		{"objects swapped", config, `(?s)Top(.*)Bottom`, `Bottom${1}Top`, "Shelf.bottom is bound in another way"},
		{"marshaler", config, `graphql.Int}`, `graphql.IntID}`, "Shelf.serial is bound in another way"},
		{"panic handler", config, `models:`, "omit_panic_handler: true\nmodels:", "omit_panic_handler has changed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			defer m.write(t, c.file, m.read(t, c.file))
			if m.edit(t, c.file, c.pattern, c.replacement); c.file == config {
				m.run(t, "awkward", gqlgen, "generate")
			}
			out, err := m.try(t, "start", "go", "run", "-ldflags=-s -w", ".")
			if err == nil || !strings.Contains(out, c.want) || !strings.Contains(out, rerun) {
				t.Errorf("want a failure with %q and the command to run, got %v:\n%s", c.want, err, out)
			}
		})
	}

	t.Run("no longer compiles", func(t *testing.T) {
		m.edit(t, schema, `type Part {`, `type Piece {`)
		m.edit(t, schema, `Part!`, `Piece!`)
		m.run(t, "awkward", gqlgen, "generate")
		if out, err := m.try(t, "awkward", "go", "build"); err == nil || !strings.Contains(out, "fanin_level.go") {
			t.Errorf("want a build error in the table, got %v:\n%s", err, out)
		}
		if !strings.Contains(m.read(t, table), rerun) {
			t.Error("the table does not say what to run")
		}
		m.write(t, table, strings.Replace(m.read(t, table), "package awkward", "package renamed", 1)+"\n>>>>>>> a merge conflict\n")
		m.run(t, "awkward", faningen, "generate")
		m.test(t)
	})
}
