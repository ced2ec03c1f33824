package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

func TestTheReadmeProgramCompiles(t *testing.T) {
	program := regexp.MustCompile("(?s)```go\n(package main\n.*?)```").FindSubmatch(must(os.ReadFile("../README.md")))
	if program == nil {
		t.Fatal("the README has no program")
	}
	path := filepath.Join(t.TempDir(), "main.go")
	must(0, os.WriteFile(path, program[1], 0o600))
	if output, err := exec.Command("go", "build", "-o", os.DevNull, path).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
