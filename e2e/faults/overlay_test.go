package faults

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

// patch replaces the one occurrence of old in a package's files.
type patch struct {
	pkg, old, new string
	// declarations are what new needs, with their imports. A package's patches
	// must agree on them.
	declarations string
}

// buildWith builds this test binary from patched copies of the sources.
func buildWith(t *testing.T, patches []patch) (program string) {
	patched := map[string]string{}
	for _, p := range patches {
		files := strings.Split(goCommand(t, "list", "-f", `{{.Dir}}{{range .GoFiles}}{{"\n"}}{{.}}{{end}}`, p.pkg), "\n")
		found := 0
		for _, name := range files[1:] {
			file := filepath.Join(files[0], name)
			source, ok := patched[file]
			if !ok {
				data, err := os.ReadFile(file)
				must(t, err)
				source = string(data)
			}
			if n := strings.Count(source, p.old); n > 0 {
				patched[file] = strings.Replace(source, p.old, p.new, 1)
				found += n
			}
		}
		if found != 1 {
			t.Fatalf("%s has this text %d times, so its patch needs updating:\n%s", p.pkg, found, p.old)
		}
		patched[filepath.Join(files[0], "patched.go")] = "package " + path.Base(p.pkg) + "\n" + p.declarations
	}

	dir := t.TempDir()
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for file, source := range patched {
		overlay.Replace[file] = filepath.Join(dir, fmt.Sprint(len(overlay.Replace), ".go"))
		must(t, os.WriteFile(overlay.Replace[file], []byte(source), 0o600))
	}
	text, err := json.Marshal(overlay)
	must(t, err)
	overlayFile, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "faults.test")
	must(t, os.WriteFile(overlayFile, text, 0o600))
	goCommand(t, "test", "-c", "-vet=off", "-overlay", overlayFile, "-o", program, ".")
	return program
}

func goCommand(t *testing.T, args ...string) string {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Stderr = t.Output()
	output, err := cmd.Output()
	must(t, err)
	return strings.TrimSpace(string(output))
}
