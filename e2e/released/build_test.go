// Package released_test checks the current code against the released commit, which
// it takes from this repository's history. DEVELOPERS.md has the rule that it enforces.
package released_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

const (
	releasedCommit = "efbb54658e141a87b2c02aba245c51bdb9913058"
	root           = "../.."
)

// scratch holds what the tests share: the released tree, and both peers.
var scratch string

func TestMain(m *testing.M) {
	scratch = must(os.MkdirTemp("", "fanin-released-"))
	defer os.RemoveAll(scratch)
	servertest.Main(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func run(dir, program string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return out, nil
}

var archive = sync.OnceValues(func() ([]byte, error) { return run(root, "git", "archive", "--format=zip", releasedCommit) })

func releasedFiles(t *testing.T) fs.FS {
	t.Helper()
	data, err := archive()
	if err != nil {
		servertest.Missing(t, fmt.Errorf("this needs git, and a clone with the released commit (git fetch --unshallow): %w", err))
	}
	// go test reuses a result until a file that the test process has looked at changes.
	for _, dir := range []string{"cache", "internal", "loaders", "middleware", "reqscope", "go.mod"} {
		must(0, filepath.WalkDir(filepath.Join(root, dir), func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	return must(zip.NewReader(bytes.NewReader(data), int64(len(data))))
}

func build(dir, output string, args ...string) error {
	_, err := run(dir, "go", append([]string{"build", "-buildvcs=false", "-o", output}, args...)...)
	return err
}

var peers struct {
	once sync.Once
	err  error
}

// buildPeers puts the programs "released" and "current" in scratch.
func buildPeers(t *testing.T) {
	t.Helper()
	files := releasedFiles(t)
	peers.once.Do(func() {
		tree := filepath.Join(scratch, "tree")
		peers.err = errors.Join(
			os.CopyFS(tree, files),
			os.CopyFS(filepath.Join(tree, "peer"), os.DirFS("testdata/peer")),
			build(tree, filepath.Join(scratch, "released"), "-tags=released", "./peer"),
			build(".", filepath.Join(scratch, "current"), "./testdata/peer"))
	})
	if peers.err != nil {
		t.Fatal(peers.err)
	}
}

func TestTheReleasedReadmeProgramBuilds(t *testing.T) {
	program := regexp.MustCompile("(?s)```go\r?\n(package main\\b.*?)```").FindSubmatch(must(fs.ReadFile(releasedFiles(t), "README.md")))
	if program == nil {
		t.Fatal("the released README has no program")
	}
	path := filepath.Join(t.TempDir(), "main.go")
	must(0, os.WriteFile(path, program[1], 0o600))
	if err := build(root, os.DevNull, path); err != nil {
		t.Error(err)
	}
}
