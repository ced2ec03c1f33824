package manual

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// checker type-checks blocks against the compiler's export data. Building them
// would cost about a second for each loader.
type checker struct {
	files    *token.FileSet
	prelude  *ast.File
	importer types.Importer
}

func newChecker(t *testing.T) checker {
	t.Helper()
	files := token.NewFileSet()
	prelude, err := parser.ParseFile(files, "testdata/prelude.go", nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	modules := map[string][]string{}
	for _, spec := range prelude.Imports {
		dir, path := ".", strings.Trim(spec.Path.Value, `"`)
		if strings.HasPrefix(path, "gorm.io/") {
			dir = "../stacks" // the only module that requires it
		}
		modules[dir] = append(modules[dir], path)
	}
	exports := map[string]string{}
	for dir, paths := range modules {
		list := exec.Command("go", append([]string{"list", "-export", "-f", "{{.ImportPath}}\t{{.Export}}\t{{.Dir}}"}, paths...)...)
		list.Dir, list.Stderr = dir, t.Output()
		output, err := list.Output()
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(output)) {
			fields := strings.Split(strings.TrimSpace(line), "\t")
			exports[fields[0]] = fields[1]
			// go test reuses a result until something that the test has read changes.
			if _, err := os.ReadDir(fields[2]); err != nil {
				t.Fatal(err)
			}
		}
	}
	return checker{files, prelude, importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		if exports[path] == "" {
			return nil, fmt.Errorf("testdata/prelude.go must import %s too", path)
		}
		return os.Open(exports[path])
	})}
}

// check returns a block's errors, each with its page and line.
func (c checker) check(path string, block passage) []error {
	if strings.HasPrefix(block.text, "package ") {
		return c.checkFile(lineDirective(path, block.line)+block.text, false)
	}
	// Statements are part of a function like a job's, or like a resolver.
	s := sortBlock(path, block)
	inJob, inResolver := c.checkFile(s.file("error"), true), c.checkFile(s.file("(any, error)"), true)
	if len(inResolver) < len(inJob) {
		return inResolver
	}
	return inJob
}

func (c checker) checkFile(source string, isSnippet bool) (errs []error) {
	file, err := parser.ParseFile(c.files, "", source, parser.SkipObjectResolution)
	if err != nil {
		return []error{err}
	}
	if isSnippet {
		c.addPrelude(file)
	}
	config := types.Config{Importer: c.importer, Error: func(err error) {
		// A snippet declares things for the reader to use.
		if !isSnippet || !strings.Contains(err.Error(), " and not used") {
			errs = append(errs, err)
		}
	}}
	_, _ = config.Check(file.Name.Name, c.files, []*ast.File{file}, nil) // errs has them all
	return errs
}

// addPrelude gives file each name of the prelude that it does not declare itself.
func (c checker) addPrelude(file *ast.File) {
	own := map[string]bool{}
	for _, decl := range file.Decls {
		if group, ok := decl.(*ast.GenDecl); ok {
			for _, spec := range group.Specs {
				own[nameOf(spec)] = true
			}
		}
	}
	for _, decl := range c.prelude.Decls {
		if group, ok := decl.(*ast.GenDecl); ok {
			rest := *group
			rest.Specs = slices.DeleteFunc(slices.Clone(group.Specs), func(spec ast.Spec) bool { return own[nameOf(spec)] })
			decl = &rest
		}
		file.Decls = append(file.Decls, decl)
	}
}

// nameOf returns the name that a spec declares, or an unnamed import's path.
func nameOf(spec ast.Spec) string {
	switch spec := spec.(type) {
	case *ast.TypeSpec:
		return spec.Name.Name
	case *ast.ValueSpec:
		return spec.Names[0].Name
	case *ast.ImportSpec:
		if spec.Name != nil {
			return spec.Name.Name
		}
		return spec.Path.Value
	}
	return ""
}
