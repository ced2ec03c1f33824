package manual

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	codeSpan    = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)|^\[[^]]+\]: +(\S+)`)
	heading     = regexp.MustCompile(`^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// links returns the page's relative links.
func (p page) links() (links []passage) {
	for _, line := range p.prose {
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(line.text, ""), -1) {
			if target := match[1] + match[2]; !strings.Contains(target, ":") {
				links = append(links, passage{line.line, target})
			}
		}
	}
	return links
}

// anchors names the page's headings as GitHub does.
func (p page) anchors() (anchors []string) {
	seen := map[string]int{}
	for _, line := range p.prose {
		if match := heading.FindStringSubmatch(line.text); match != nil {
			anchor := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
			if seen[anchor]++; seen[anchor] > 1 {
				anchor = fmt.Sprintf("%s-%d", anchor, seen[anchor]-1)
			}
			anchors = append(anchors, anchor)
		}
	}
	return anchors
}

func TestLinksResolve(t *testing.T) {
	for _, p := range readPages(t, "*.md", "docs/*.md", "e2e/*/*.md") {
		for _, l := range p.links() {
			file, anchor, _ := strings.Cut(l.text, "#")
			target := p.path
			if file != "" {
				target = path.Join(path.Dir(p.path), file)
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s:%d: there is no %s", p.path, l.line, target)
			} else if anchor != "" && !slices.Contains(readPage(t, target).anchors(), anchor) {
				t.Errorf("%s:%d: %s has no heading #%s", p.path, l.line, target, anchor)
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	links := readPage(t, "README.md").links()
	for _, p := range readPages(t, "docs/*.md") {
		if !slices.ContainsFunc(links, func(l passage) bool { return l.text == p.path }) {
			t.Errorf("README.md does not link to %s", p.path)
		}
	}
}
