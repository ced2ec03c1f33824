package policyfile

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/fanin-go/fanin/loaders"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestTheMostSpecificEntryWins(t *testing.T) {
	doc := must(parse([]byte(`{
		"defaults": {"redisRamp": 1, "memo": false},
		"partitions": {"a": {"redisRamp": 3, "disabled": true}, "b": {"redisRamp": 3}},
		"loaders": {"user": {"redisRamp": 2, "memo": null, "partitions": {"a": {"redisRamp": 4, "disabled": false}}}}
	}`)))
	for _, c := range []struct {
		loader, partition string
		ramp              float64
		disabled          bool
	}{{"post", "", 1, false}, {"user", "c", 2, false}, {"user", "b", 3, false}, {"post", "a", 3, true}, {"user", "a", 4, false}} {
		want := loaders.Policy{RedisRamp: &c.ramp, Memo: new(false), Disabled: c.disabled}
		if got := doc.policy(c.loader, c.partition, false); !reflect.DeepEqual(got, want) {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestTheTopSwitchBeatsEveryEntry(t *testing.T) {
	doc := must(parse([]byte(`{"disabled": true, "loaders": {"user": {"disabled": false}}}`)))
	if !doc.policy("user", "", false).Disabled {
		t.Error("caching is on")
	}
}

func TestEveryFieldOfAPolicyCanBeSetAndInherited(t *testing.T) {
	samples := map[string]string{"bool": "true", "*bool": "true", "*float64": `"12.5 %"`, "*time.Duration": `"1s"`}
	for f := range reflect.TypeFor[loaders.Policy]().Fields() {
		doc := must(parse(fmt.Appendf(nil, `{"defaults": {%q: %s}}`, f.Name, samples[f.Type.String()])))
		for other, value := range reflect.ValueOf(doc.policy("user", "a", false)).Fields() {
			if value.IsZero() == (other.Name == f.Name) {
				t.Errorf("after setting %s, %s is %v", f.Name, other.Name, value)
			}
		}
	}
}

func TestDurationsAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		`"30s"`: 30 * time.Second, `" 30 Seconds "`: 30 * time.Second, `"5 min"`: 5 * time.Minute, `"5\u00a0mins"`: 5 * time.Minute,
		`"1h30m"`: 90 * time.Minute, `"1.5h"`: 90 * time.Minute, `"1 hour, 30 minutes"`: 90 * time.Minute,
		`"2d"`: 48 * time.Hour, `"250µs"`: 250 * time.Microsecond, `"0.3s"`: 300 * time.Millisecond, `0`: 0, `"0"`: 0,
	} {
		doc, err := parse([]byte(`{"defaults": {"process_ttl": ` + text + `}}`))
		if err != nil || *doc.defaults.ProcessTTL != want {
			t.Errorf("%s: got %+v, %v; want %v", text, doc, err, want)
		}
	}
}

func TestMistakesAreNamedAndLocated(t *testing.T) {
	field := func(member string) string { return "{\"loaders\": {\"user\": {\n  " + member + "}}}" }
	for text, want := range map[string]string{
		field(`"redisTTL": 30`):                      `line 2, column 3: "loaders.user.redisTTL": "30" is ambiguous without a unit`,
		field(`"redisTTL": "30"`):                    "ambiguous without a unit",
		field(`"redisTTL": "1M"`):                    "M can mean months",
		field(`"redisTTL": "1h30"`):                  "not a duration",
		field(`"redisTTL": "1,5s"`):                  "not a duration",
		field(`"redisTTL": "1 000 ms"`):              "not a duration",
		field(`"redisTTL": "-1s"`):                   "not a duration",
		field(`"redisTTL": ""`):                      "not a duration",
		field(`"redisTTL": "99999999999h"`):          "too long",
		field(`"memo": true, "redisRamp": 101`):      `line 2, column 17: "loaders.user.redisRamp": RedisRamp is 101`,
		field(`"redisRamp": "NaN"`):                  "RedisRamp is NaN",
		field(`"redisRamp": "0,5"`):                  "not a percentage",
		field(`"memo": "maybe"`):                     "neither true nor false",
		field(`"memo": [true]`):                      "expected one value",
		field(`"redisTLL": "1s"`):                    `"loaders.user.redisTLL": unknown field; use one of disabled, memo`,
		field(`"memo": true, "Memo": false`):         `line 2, column 17: "loaders.user.Memo": this is set twice`,
		field(`"memo": true,`):                       "line 2, column 16: not valid JSON",
		field(`"partitions": {"": {}}`):              "a name is empty",
		field("\"partitions\": {\"caf\xe9\": {}}"):   "save the file as UTF-8",
		`{"loaders": {"user": {}, "user": {}}}`:      `"loaders.user": this is set twice`,
		`{"defaults": {"partitions": {"a": {}}}}`:    "unknown field",
		`{"loaders": {"a\"/": 1}}`:                   `line 1, column 14: "loaders.a\"/": expected an object`,
		`{"defaults": {"read-timeout": 0}}`:          `line 1, column 15: "defaults.read-timeout": ReadTimeout is 0s`,
		`[]`:                                         "line 1, column 1: expected an object",
		`{"user": {}}`:                               "use one of disabled, defaults, partitions, loaders",
		`{"loaders": []}`:                            "expected an object",
		`{} {}`:                                      "line 1, column 4: not valid JSON",
		" \n":                                        "the file is empty",
		"null":                                       "the file is empty",
		`{"defaults":` + strings.Repeat("[", 50_000): "not valid JSON",
	} {
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s\n got %v\nwant %s", text, err, want)
		}
	}
}

func sample() []byte { return must(os.ReadFile("testdata/policy.json")) }

func TestAHalfWrittenFileIsNeverAccepted(t *testing.T) {
	whole := strings.TrimSpace(string(sample()))
	for n := range len(whole) {
		if _, err := parse([]byte(whole[:n])); err == nil {
			t.Fatalf("accepted %q", whole[:n])
		}
	}
}

func TestFilesSavedOnWindowsReadTheSame(t *testing.T) {
	want := must(parse(sample()))
	for _, saved := range []encoding.Encoding{
		unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		text := must(saved.NewEncoder().String(strings.ReplaceAll(string(sample()), "\n", "\r\n")))
		if got, err := parse([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%v: got %+v, %v", saved, got, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample())
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, contents []byte) {
		doc, err := parse(contents)
		if err != nil {
			return
		}
		for loader, own := range doc.loaders {
			for partition := range own.partitions {
				if err := doc.policy(loader, partition, false).Validate(); err != nil {
					t.Error(err)
				}
			}
		}
		if err := doc.policy("user", "café", false).Validate(); err != nil {
			t.Error(err)
		}
	})
}
