package level

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/99designs/gqlgen/graphql"
	"github.com/maypok86/otter/v2"
	"github.com/vektah/gqlparser/v2/ast"
)

// fieldPlan is one field of a selection, for one object type. Plans are made when
// a response first needs them, so fragments that multiply cost no more than the
// response does.
type fieldPlan struct {
	field     *field // nil for __typename, and introspection at the root
	collected graphql.CollectedField
	label     []byte // its alias and punctuation
	write     func([]byte, any) ([]byte, bool)
	// repeated is set if an earlier field has the alias. gqlgen resolves both, and
	// writes the first.
	repeated bool
	// hasDirectives is set if the document gives the field any that may run, and
	// eventful if reading its objects' plain fields may call user code.
	hasDirectives, eventful bool

	selections atomic.Pointer[selection]
	size       atomic.Int32 // of a root field's last text
}

// selection is a field's children for one type, in a list that only grows.
type selection struct {
	objectType int
	fields     []fieldPlan
	next       *selection
}

func (p *fieldPlan) learnSize(n int) {
	if size, known := int32(min(n+n/8, 1<<20)), p.size.Load(); int32(n) > known || size < known/2 {
		p.size.Store(size)
	}
}

// selection returns the fields that p selects from an object type.
func (op *operation) selection(p *fieldPlan, objectType int) []fieldPlan {
	for {
		head := p.selections.Load()
		for s := head; s != nil; s = s.next {
			if s.objectType == objectType {
				return s.fields
			}
		}
		fields := op.planFields(&op.schema.types[objectType], p.collected.Selections)
		if p.selections.CompareAndSwap(head, &selection{objectType, fields, head}) {
			op.document.spend(weigh(fields))
			return fields
		}
	}
}

// weigh counts a selection in fields. A fragment's text is there once, but each of
// its plans has its own copy of a long alias or a long list of children.
func weigh(fields []fieldPlan) int {
	const selectionSize = 16
	bytes := 0
	for i := range fields {
		bytes += cap(fields[i].label) + selectionSize*cap(fields[i].collected.Selections)
	}
	return 1 + len(fields) + bytes/fieldWeight
}

func (op *operation) planFields(t *objectType, selections ast.SelectionSet) []fieldPlan {
	collected := graphql.CollectFields(op.oc, selections, t.implementors)
	plans, aliases := make([]fieldPlan, len(collected)), make(map[string]bool, len(collected))
	for i, c := range collected {
		p := &plans[i]
		if p.collected, p.repeated = c, aliases[c.Alias]; !p.repeated {
			if aliases[c.Alias] = true; i > 0 {
				p.label = append(p.label, ',')
			}
			p.label, _ = AppendString(p.label, c.Alias)
			if p.label = append(p.label, ':'); c.Name == "__typename" {
				p.label, _ = AppendString(p.label, t.name)
			}
		}
		if p.field = t.fields[c.Name]; p.field == nil {
			if !strings.HasPrefix(c.Name, "__") { // Config.Schema has it, and the code does not
				panic("unknown field " + strconv.Quote(c.Name))
			}
			continue
		}
		p.hasDirectives = slices.ContainsFunc(c.Directives, mayRun)
		p.eventful = op.document.hasDirectives || c.Definition == nil || op.schema.eventful[c.Definition.Type.Name()]
		if !p.repeated && !p.hasDirectives {
			p.write = p.field.write
		}
	}
	return plans
}

func mayRun(d *ast.Directive) bool { return d.Name != "skip" && d.Name != "include" }

// document is what is known of one operation's text.
type document struct {
	defers, hasDirectives bool
	// conditions are the variables of its @skip and @include directives.
	conditions []string

	mu sync.Mutex // guards the fields below
	// roots has a plan for each setting of the conditions. It is emptied once the
	// plans have more fields than the document's allowance.
	roots            map[string]*fieldPlan
	spent, allowance int
}

type documentKey struct {
	doc       *ast.QueryDocument
	operation *ast.OperationDefinition
}

const (
	// maxPlanBytes bounds a schema's plans, with the documents that they keep alive.
	maxPlanBytes = 32 << 20
	// A document may have one planned field for every few bytes of its text. The
	// weight of each covers its plan and that share of the syntax tree.
	bytesPerField, spareFields, fieldWeight = 4, 32, 512
)

func newDocuments() *otter.Cache[documentKey, *document] {
	return otter.Must(&otter.Options[documentKey, *document]{
		MaximumWeight: maxPlanBytes,
		Weigher: func(_ documentKey, d *document) uint32 {
			return uint32(min(d.allowance*fieldWeight, 2*maxPlanBytes))
		},
		Executor: func(maintain func()) { maintain() },
	})
}

// document is keyed by the syntax tree, which gqlgen's query cache keeps, and not
// by the text: middleware may have replaced the one and not the other.
func (s *schema) document(oc *graphql.OperationContext) *document {
	key := documentKey{oc.Doc, oc.Operation}
	d, known := s.documents.GetIfPresent(key)
	if !known {
		d = &document{allowance: len(oc.RawQuery)/bytesPerField + spareFields}
		d.scan(oc.Operation.SelectionSet)
		for _, fragment := range oc.Doc.Fragments {
			d.scan(fragment.SelectionSet)
		}
		slices.Sort(d.conditions)
		d.conditions = slices.Compact(d.conditions)
		s.documents.Set(key, d)
	}
	return d
}

func (d *document) scan(selections ast.SelectionSet) {
	for _, selection := range selections {
		var directives ast.DirectiveList
		switch s := selection.(type) {
		case *ast.Field:
			directives, d.hasDirectives = s.Directives, d.hasDirectives || slices.ContainsFunc(s.Directives, mayRun)
			d.scan(s.SelectionSet)
		case *ast.InlineFragment:
			directives = s.Directives
			d.scan(s.SelectionSet)
		case *ast.FragmentSpread:
			directives = s.Directives
		}
		for _, directive := range directives {
			d.defers = d.defers || directive.Name == "defer"
			if arg := directive.Arguments.ForName("if"); !mayRun(directive) && arg != nil && arg.Value.Kind == ast.Variable {
				d.conditions = append(d.conditions, arg.Value.Raw)
			}
		}
	}
}

// root returns the plan of the operation's own selection, or nil if gqlgen must run it.
func (d *document) root(oc *graphql.OperationContext) *fieldPlan {
	if d.defers {
		return nil
	}
	setting := make([]byte, 0, 32)
	for _, name := range d.conditions {
		switch value, given := oc.Variables[name]; {
		case !given:
			setting = append(setting, '-')
		case value == true:
			setting = append(setting, 't')
		case value == false:
			setting = append(setting, 'f')
		default:
			return nil
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	root := d.roots[string(setting)]
	if root == nil {
		if d.roots == nil {
			d.roots = map[string]*fieldPlan{}
		}
		root = &fieldPlan{collected: graphql.CollectedField{Selections: oc.Operation.SelectionSet}}
		d.roots[string(setting)] = root
		d.spent += len(setting) / fieldWeight
	}
	return root
}

func (d *document) spend(fields int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.spent += fields; d.spent > d.allowance {
		d.roots, d.spent = nil, 0
	}
}
