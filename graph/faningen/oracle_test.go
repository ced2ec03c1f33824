package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const testServers, federation = "codegen/testserver", "plugin/federation"

var (
	constructor   = regexp.MustCompile(`((?:\w+\.)?)NewExecutableSchema\(`)
	packageClause = regexp.MustCompile(`(?m)^package \w+`)
	// The resolvers stay as they are, and go test is the validation.
	needless = regexp.MustCompile(`(?m)^(resolver|skip_validation|skip_mod_tidy):.*\n(^[ \t].*\n)*`)
	// generateLine finds the configurations that a folder's tests need.
	generateLine = regexp.MustCompile(`(?m)^//go:generate go run \S+ -config (\S+)`)
)

// TestGqlgensOwnTests runs the executor tests in gqlgen's module on NewLevelSchema.
func TestGqlgensOwnTests(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	faningen := m.build(t, faninPath+"/graph/faningen")
	gqlgen := module{strings.TrimSpace(m.run(t, ".", "go", "list", "-m", "-f", "{{.Dir}}", gqlgenPath))}
	copyTests(t, gqlgen, m, testServers)
	copyTests(t, gqlgen, m, federation)
	// Completes go.mod now, so that the commands below need not write to it at once.
	m.run(t, ".", "go", "list", "-deps", "-test", "./"+testServers+"/singlefile")

	suite := func(t *testing.T, dir string, least int) {
		t.Helper()
		configs, clause := prepare(t, m, dir)
		for _, config := range configs {
			file := path.Join(dir, config)
			m.write(t, file, needless.ReplaceAllString(m.read(t, file), "")+"\nskip_validation: true\nskip_mod_tidy: true\n")
			m.run(t, dir, faningen, "generate", "--config", config)
		}
		m.write(t, dir+"/counted_test.go", packageClause.ReplaceAllString(module{"testdata"}.read(t, "counted_test.go"), clause))
		out := m.run(t, dir, "go", "test", "-vet=off", "-ldflags=-s -w", "-v")
		var operations, leftOperations, leftFields int
		_, counts, _ := strings.Cut(out, "\nlevel: ")
		_, err := fmt.Sscan(counts, &operations, &leftOperations, &leftFields)
		must(t, err)
		t.Logf("%d passed, %d skipped; the engine took %d operations, and left %d operations and %d fields to gqlgen",
			strings.Count(out, "--- PASS"), strings.Count(out, "--- SKIP"), operations, leftOperations, leftFields)
		if operations < least || leftFields > operations/2 {
			t.Errorf("want at least %d operations on the engine, and few fields left to gqlgen", least)
		}
	}

	// The numbers are floors under the operations that the engine takes. Those with
	// none test subscriptions or the generated code, and still start the schema.
	// One server is missing: "benchmark" has no tests.
	t.Run("singlefile", func(t *testing.T) { suite(t, testServers+"/singlefile", 100) }) // first, since others import it
	for dir, least := range map[string]int{
		federation:                    20,
		testServers + "/followschema": 100,
		testServers + "/usefunctionsyntaxforexecutioncontext": 1,
		testServers + "/childfielddedup":                      1,
		testServers + "/compliant-int":                        1,
		testServers + "/nullabledirectives":                   1,
		testServers + "/omittypedinputunmarshalers":           1,
		testServers + "/protogetters":                         1,
		testServers + "/returnpointersinunmarshalinput":       1,
		testServers + "/subscriptioncontextfield":             0,
		testServers + "/subscriptionwithcontext":              0,
	} {
		t.Run(path.Base(dir), func(t *testing.T) {
			t.Parallel()
			suite(t, dir, least)
		})
	}
}

// copyTests copies a folder of gqlgen's, with the import paths of its new place.
func copyTests(t *testing.T, from, to module, dir string) {
	t.Helper()
	moved := strings.NewReplacer(
		gqlgenPath+"/"+testServers, modulePath+"/"+testServers,
		gqlgenPath+"/"+federation+"/testdata", modulePath+"/"+federation+"/testdata",
		// Our gqlparser is newer than gqlgen's, and words this validation error differently.
		`\"EnumTest!\" enum`, `\"EnumTest\" enum`)
	must(t, fs.WalkDir(os.DirFS(from.dir), dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text := from.read(t, name)
		if path.Dir(name) == federation { // which also has the plugin, and its own tests
			if !strings.HasSuffix(name, "_test.go") || !constructor.MatchString(text) {
				return nil
			}
			if strings.Contains(text, gqlgenPath+"/codegen/config") {
				text = executorTests(t, text)
			}
		}
		to.write(t, name, moved.Replace(text))
		return nil
	}))
}

// executorTests cuts a file down to the functions that make an executable schema.
// The others test federation's generator through its unexported names.
func executorTests(t *testing.T, text string) string {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), "", text, parser.SkipObjectResolution)
	must(t, err)
	source := func(n ast.Node) string { return text[n.Pos()-file.FileStart:n.End()-file.FileStart] + "\n" }
	head, body := text[:file.Name.End()-file.FileStart]+"\n", ""
	for _, declaration := range file.Decls {
		if constructor.MatchString(source(declaration)) {
			body += source(declaration)
		}
	}
	for _, spec := range file.Imports {
		name := path.Base(strings.Trim(spec.Path.Value, `"`))
		if spec.Name != nil {
			name = spec.Name.Name
		}
		if regexp.MustCompile(`\b` + name + `\.[A-Z]`).MatchString(body) {
			head += "import " + source(spec)
		}
	}
	return head + body
}

// prepare moves a folder's tests to NewLevelSchema, and returns their
// configurations and package clause.
func prepare(t *testing.T, m module, dir string) (configs []string, clause string) {
	t.Helper()
	tests, err := fs.Glob(os.DirFS(m.dir), dir+"/*_test.go")
	must(t, err)
	for _, name := range tests {
		text := m.read(t, filepath.FromSlash(name))
		for _, match := range generateLine.FindAllStringSubmatch(text, -1) {
			configs = append(configs, match[1])
		}
		clause = packageClause.FindString(text)
		m.write(t, name, constructor.ReplaceAllString(text, "counted(${1}NewLevelSchema)("))
	}
	return configs, clause
}
