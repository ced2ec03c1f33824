package manual

import (
	"strings"
	"testing"
)

func TestCodeTypeChecks(t *testing.T) {
	c, count := newChecker(t), 0
	for _, p := range readPages(t, "README.md", "docs/*.md") {
		for _, block := range p.blocks {
			count++
			for _, err := range c.check(p.path, block) {
				t.Error(err)
			}
		}
	}
	if count == 0 {
		t.Error("the manual has no Go code")
	}
	t.Logf("checked %d blocks", count)
}

func TestMistakesAreReportedWithTheirLine(t *testing.T) {
	c := newChecker(t)
	for name, test := range map[string]struct{ code, want string }{
		"an unknown option":  {"\n_ = loaders.Options{TTL: 1}", "unknown field TTL"},
		"a wrong key":        {"type key string\nusers.Load(ctx, key(name))", "cannot use key(name)"},
		"a wrong result":     {"func (r *postResolver) Author() (*Post, error) {\nreturn r.Users.Load(ctx, 1) }", "cannot use"},
		"a wrong return":     {"\nreturn users.Name()", "does not implement error"},
		"bad syntax":         {"\nusers.Load(ctx id)", "missing ','"},
		"an unknown package": {"\nimport \"example.com/none\"", "could not import"},
		"a program's import": {"package main\nimport \"os\"\nfunc main() {}", "not used"},
		"a program's name":   {"package main\nfunc main() { _ = group }", "undefined: group"},
	} {
		t.Run(name, func(t *testing.T) {
			errs := c.check("page.md", passage{10, test.code + "\n"})
			if len(errs) == 0 || !strings.HasPrefix(errs[0].Error(), "page.md:11:") || !strings.Contains(errs[0].Error(), test.want) {
				t.Errorf("got %q, want %q at page.md:11", errs, test.want)
			}
		})
	}
}
