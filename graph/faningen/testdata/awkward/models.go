package awkward

import (
	"strings"
	"time"

	"github.com/fanin-go/fanin/graph/scratch/awkward/value"
)

// Names that the generated file must leave to its package.
var reflect, level, levelTypeShelf, levelOpenThing int

type (
	Label  string
	text   = *string
	hidden struct{ Promoted int }
)

type Shelf struct {
	hidden
	*Far
	ID, Serial         int
	Title, secret      string
	Label              *Label
	Note               text
	Open, Full         bool
	Weight             float64
	Since              time.Time
	Sized, Top, Bottom *value.Book
	Things             []value.Thing
	Grid               [][]value.Book
	Scalars            *Scalars
	Loose              map[string]any
}

type Far struct{ Behind *int }

func (s *Shelf) Shout() string   { return strings.ToUpper(s.Title) }
func (s *Shelf) Whisper() string { return strings.ToLower(s.Title) }
