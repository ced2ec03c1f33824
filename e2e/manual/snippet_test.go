package manual

import (
	"fmt"
	"go/scanner"
	"go/token"
	"regexp"
	"strings"
)

// snippet is a block's code, sorted by where a Go file would have it. Line
// directives keep each part's place in the page.
type snippet struct{ imports, declarations, statements string }

var declaration = regexp.MustCompile(`^(type\b|func \w|func \([^)]*\) \w+\()`)

func sortBlock(path string, block passage) (s snippet) {
	add := func(from, to int) {
		code := block.text[from:to]
		placed := lineDirective(path, block.line+strings.Count(block.text[:from], "\n")) + code + "\n"
		switch {
		case strings.HasPrefix(code, "import "):
			s.imports += placed
		case declaration.MatchString(code):
			s.declarations += placed
		default:
			s.statements += placed
		}
	}
	file := token.NewFileSet().AddFile(path, -1, len(block.text))
	var tokens scanner.Scanner
	tokens.Init(file, []byte(block.text), nil, 0) // the parser reports errors
	from, depth, ended := 0, 0, true
	for {
		pos, tok, _ := tokens.Scan()
		if offset := file.Offset(pos); ended || tok == token.EOF {
			add(from, offset)
			from = offset
		}
		switch tok {
		case token.EOF:
			return s
		case token.LPAREN, token.LBRACE, token.LBRACK:
			depth++
		case token.RPAREN, token.RBRACE, token.RBRACK:
			depth--
		}
		// A written semicolon, as in an if statement, ends no line.
		ended = depth == 0 && tok == token.SEMICOLON && !strings.HasPrefix(block.text[file.Offset(pos):], ";")
	}
}

// file puts the statements in a function with the given results.
func (s snippet) file(results string) string {
	return "package snippet\n" + s.imports + s.declarations + "func _() " + results + " {\n" + s.statements + "panic(0)\n}\n"
}

func lineDirective(path string, line int) string { return fmt.Sprintf("//line %s:%d:1\n", path, line) }
