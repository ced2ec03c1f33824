package values_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/url"
	"os"
	"reflect"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/fanin-go/fanin/internal/values"
)

func TestMain(m *testing.M) {
	// Under UTC, a codec that confused Local with UTC would pass.
	os.Setenv("TZ", "Asia/Kolkata")
	os.Exit(m.Run())
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type user struct {
	ID          int64
	Name, Email string
	Joined      time.Time
}

func someUser(id int) *user {
	return &user{int64(id), fmt.Sprint("user ", id), fmt.Sprintf("user%d@example.com", id), time.Unix(1_700_000_000, 0)}
}

type tree struct {
	Label    string
	Next     *tree
	Children []*tree
	ByName   map[string]*tree
}

// decimal has private state and a text marshaler.
type decimal struct {
	digits *big.Int
	scale  int
}

func (d decimal) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%v %d", d.digits, d.scale), nil
}

func (d *decimal) UnmarshalText(text []byte) error {
	d.digits = new(big.Int)
	_, err := fmt.Sscan(string(text), d.digits, &d.scale)
	return err
}

// account has a JSON form that leaves out its secret.
type account struct{ name, secret string }

func (a account) MarshalJSON() ([]byte, error)     { return json.Marshal(a.name) }
func (a *account) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &a.name) }

// redacted has a lossy JSON form too, but no private state.
type redacted struct{ Secret string }

func (redacted) MarshalJSON() ([]byte, error) { return []byte(`"hidden"`), nil }
func (*redacted) UnmarshalJSON([]byte) error  { return nil }

type base struct{ ID, Revision int }

type stamped struct {
	time.Time
	Note string
}

type day time.Time

// row has every kind of field that a random value can fill.
type row struct {
	base
	ID       int64  // shadows base.ID
	Hidden   string `json:"-" msgpack:"-"`
	Optional []int  `json:",omitempty" msgpack:",omitempty"`
	Small    int8
	Unsigned uint64
	Single   float32
	Double   float64
	Complex  complex128
	Flag     bool
	Null     *string
	Twice    **int
	List     *[]string
	Bytes    []byte
	Raw      json.RawMessage
	Hardware net.HardwareAddr
	Grid     [2][]int16
	Counts   map[string]int
	Nested   map[base][]*user
	Rows     []*user
	Amounts  []*pgtype.Numeric
	When     time.Time
	Day      day
	Stamped  stamped
	Redacted redacted
	Tree     *tree
	Address  netip.Addr
	Price    decimal
	Document map[string]any
	Numeric  pgtype.Numeric
	Text     pgtype.Text
	Instant  pgtype.Timestamptz
	UUID     pgtype.UUID
	Interval pgtype.Interval
	Range    pgtype.Range[pgtype.Timestamptz]
	Array    pgtype.Array[pgtype.Int8]
	Hstore   pgtype.Hstore
}

type generator struct {
	*rand.Rand
	zones []*time.Location
}

func randomRow(seed uint64) *row {
	g := generator{rand.New(rand.NewPCG(seed, 0)), []*time.Location{
		time.UTC, time.Local, must(time.LoadLocation("America/New_York")),
		time.FixedZone("", 19800), time.FixedZone("UTC", 0), time.FixedZone("Europe/Paris", -1),
	}}
	r := &row{base: base{g.Int(), g.Int()}}
	g.fill(reflect.ValueOf(r).Elem(), 4)
	return r
}

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) text() string {
	return pick(g, "", "plain", "\xff\x00", fmt.Sprintf("%0300d", g.Int()))
}

func (g generator) time() time.Time {
	return pick(g, time.Time{}, time.Unix(g.Int64N(1<<37)-1<<36, g.Int64N(1e9)).In(pick(g, g.zones...)))
}

func (g generator) bigInt() *big.Int {
	return new(big.Int).Lsh(big.NewInt(g.Int64()-1<<62), g.UintN(200))
}

func (g generator) document(depth int) any {
	if depth <= 0 {
		return pick[any](g, nil, true, 1.0, g.NormFloat64(), g.text(), json.Number("1e400"), []any{}, map[string]any{})
	}
	return pick[any](g, []any{g.document(depth - 1), g.document(0)}, map[string]any{g.text(): g.document(depth - 1)})
}

func (g generator) fill(v reflect.Value, depth int) {
	if !v.CanSet() {
		return
	}
	switch p := v.Addr().Interface().(type) {
	case *time.Time:
		*p = g.time()
	case *day:
		*p = day(g.time())
	case *big.Int:
		p.Set(g.bigInt())
	case *decimal:
		*p = pick(g, decimal{}, decimal{g.bigInt(), g.IntN(9)})
	case *netip.Addr:
		*p = pick(g, netip.Addr{}, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("::ffff:192.0.2.1"), netip.MustParseAddr("fe80::1%eth0"))
	case *any:
		*p = g.document(g.IntN(3))
	case *string:
		*p = g.text()
	case *bool:
		*p = pick(g, true, false)
	default:
		g.fillKind(v, depth)
	}
}

func (g generator) fillKind(v reflect.Value, depth int) {
	switch t, n := v.Type(), g.IntN(3); {
	case v.CanInt():
		v.SetInt(pick(g, 0, -1, math.MinInt64, math.MaxInt64, g.Int64()>>g.IntN(64)))
	case v.CanUint():
		v.SetUint(pick(g, 0, math.MaxUint64, g.Uint64()>>g.IntN(64)))
	case v.CanFloat():
		v.SetFloat(pick(g, 0, math.Inf(-1), g.NormFloat64()))
	case v.CanComplex():
		v.SetComplex(complex(g.NormFloat64(), g.NormFloat64()))
	case t.Kind() == reflect.Struct:
		for _, f := range v.Fields() {
			g.fill(f, depth)
		}
	case t.Kind() != reflect.Array && (depth == 0 || g.IntN(4) == 0):
		// Left nil.
	case t.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		g.fill(v.Elem(), depth-1)
	case t.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range n {
			key, elem := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			g.fill(key, depth-1)
			g.fill(elem, depth-1)
			v.SetMapIndex(key, elem)
		}
	default:
		if t.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(t, n, n+1))
		}
		for _, elem := range v.Seq2() {
			g.fill(elem, depth-1)
		}
	}
}

// throughRedis takes v the way that the Redis layer does.
func throughRedis[V any](t *testing.T, codec *values.Codec[V], v V) V {
	t.Helper()
	encoded, err := codec.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	encoded, found, err := values.Unpack(values.Pack(encoded, true))
	if err != nil || !found {
		t.Fatalf("Unpack: found %v, %v", found, err)
	}
	if v, err = codec.Unmarshal(encoded); err != nil {
		t.Fatal(err)
	}
	clear(encoded) // The value must not refer to it.
	return v
}

func ring() *tree {
	root := &tree{Label: "root"}
	root.Next = &tree{Label: "next", Next: root}
	root.Children = []*tree{root, root.Next}
	root.ByName = map[string]*tree{"root": root, "next": root.Next}
	return root
}

func cyclicDocument() map[string]any {
	list := []any{nil, nil}
	document := map[string]any{"list": list}
	list[0], list[1] = list, document
	return document
}

func someURL() *url.URL { return must(url.Parse("postgres://user7:secret@example.com/shop?x=1")) }
