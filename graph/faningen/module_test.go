package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const (
	faninPath  = "github.com/fanin-go/fanin"
	gqlgenPath = "github.com/99designs/gqlgen"
	// modulePath is below graph, so that its tests may read the engine's counts.
	modulePath = faninPath + "/graph/scratch"
)

// module is a temporary module that uses this checkout, with the same dependencies.
type module struct{ dir string }

func newModule(t *testing.T) module {
	t.Helper()
	if testing.Short() {
		t.Skip("generates and builds code")
	}
	root, err := filepath.Abs("../..")
	must(t, err)
	m := module{t.TempDir()}
	for _, name := range []string{"go.mod", "go.sum"} {
		m.write(t, name, module{root}.read(t, name))
	}
	m.run(t, ".", "go", "mod", "edit", "-module", modulePath, "-require", faninPath+"@v0.0.0", "-replace", faninPath+"="+root)
	return m
}

// build returns the path of a program. go tool keeps it in the build cache.
func (m module) build(t *testing.T, program string) string {
	t.Helper()
	m.run(t, ".", "go", "mod", "edit", "-tool", program)
	lines := strings.Split(strings.TrimSpace(m.run(t, ".", "go", "tool", "-n", program)), "\n")
	if path := lines[len(lines)-1]; exists(path) {
		return path
	}
	// The first call names the temporary file, and later ones the cached copy.
	return strings.TrimSpace(m.run(t, ".", "go", "tool", "-n", program))
}

func (m module) try(t *testing.T, dir, program string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = filepath.Join(m.dir, dir)
	// Optimizing code that runs once would take most of the time.
	cmd.Env = append(cmd.Environ(), "GOWORK=off", "GOGC=400",
		"GOFLAGS=-mod=mod -buildvcs=false '-gcflags="+modulePath+"/...=-N -l -dwarf=false'")
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (m module) run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	out, err := m.try(t, dir, program, args...)
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", filepath.Base(program), strings.Join(args, " "), err, out)
	}
	return out
}

func (m module) read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(m.dir, name))
	must(t, err)
	return string(text)
}

func (m module) write(t *testing.T, name, text string) {
	t.Helper()
	name = filepath.Join(m.dir, name)
	must(t, os.MkdirAll(filepath.Dir(name), 0o700))
	must(t, os.WriteFile(name, []byte(text), 0o600))
}

// edit replaces a pattern in a file, which must have it.
func (m module) edit(t *testing.T, name, pattern, replacement string) {
	t.Helper()
	text, re := m.read(t, name), regexp.MustCompile(pattern)
	if !re.MatchString(text) {
		t.Fatalf("%s has no %s", name, pattern)
	}
	m.write(t, name, re.ReplaceAllString(text, replacement))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
