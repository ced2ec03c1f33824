package manual

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

var repository = os.DirFS("../..")

// passage is some text of a page, and the line on which it begins.
type passage struct {
	line int
	text string
}

// page is a Markdown file, apart from its blocks in other languages.
type page struct {
	path   string
	prose  []passage // one for each line
	blocks []passage
}

var fence = regexp.MustCompile("^[\\s>]*(```+|~~~+)\\s*(\\w*)")

func readPage(t *testing.T, path string) page {
	t.Helper()
	text, err := fs.ReadFile(repository, path)
	if err != nil {
		t.Fatal(err)
	}
	p := page{path: path}
	var (
		opening []string // the fence and language of the open block
		block   passage
	)
	for i, line := range strings.Split(string(text), "\n") {
		switch mark := fence.FindStringSubmatch(line); {
		case opening == nil && mark == nil:
			p.prose = append(p.prose, passage{i + 1, line})
		case opening == nil:
			opening, block = mark, passage{line: i + 2}
		case mark == nil || !strings.HasPrefix(mark[1], opening[1]) || mark[2] != "":
			block.text += line + "\n"
		default:
			switch language := strings.ToLower(opening[2]); {
			case language == "go" || language == "golang":
				p.blocks = append(p.blocks, block)
			case language == "" && strings.Contains(block.text, ":="):
				t.Errorf("%s:%d: the block looks like Go, and is not marked as such", path, block.line)
			}
			opening = nil
		}
	}
	if opening != nil {
		t.Errorf("%s:%d: the block is never closed", path, block.line)
	}
	return p
}

func readPages(t *testing.T, patterns ...string) (pages []page) {
	t.Helper()
	for _, pattern := range patterns {
		paths, err := fs.Glob(repository, pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("no page matches %s: %v", pattern, err)
		}
		for _, path := range paths {
			pages = append(pages, readPage(t, path))
		}
	}
	return pages
}
