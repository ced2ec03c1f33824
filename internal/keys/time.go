package keys

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

// settleTime keeps what pgx would send of a time: the instant, the wall clock or the day.
func (f *field) settleTime(base unsafe.Pointer) {
	switch t := at[time.Time](base, f.offset); {
	case f.infinite(base) != 0:
		*t = time.Time{}
	case f.class == instant:
		*t = t.UTC().Truncate(time.Microsecond)
	case f.class == wallClock:
		*t = time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), time.UTC).Truncate(time.Microsecond)
	default:
		*t = time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, time.UTC)
	}
}

// timeLayout is the text of all three, so that a change of Go type names the same entity.
const timeLayout = "2006-01-02T15:04:05.999999"

var sqlLayouts = map[class]string{instant: "-01-02 15:04:05.999999+00", wallClock: "-01-02 15:04:05.999999", date: "-01-02"}

func appendSQLTime(out []byte, t time.Time, c class) []byte {
	year, era := t.Year(), ""
	if year <= 0 {
		year, era = 1-year, " BC"
	}
	return append(t.AppendFormat(fmt.Appendf(out, "%04d", year), sqlLayouts[c]), era...)
}

// isoTime is a date or a timestamp in Postgres's ISO style. Package time reads
// neither eras nor years of five digits.
var isoTime = regexp.MustCompile(`^(\d{4,7})-(\d\d)-(\d\d)(?:[ T](\d\d):(\d\d):(\d\d)(?:\.(\d{1,6}))?(?:([+-])(\d\d)(?::(\d\d))?(?::(\d\d))?)?)?( BC)?$`)

var errNotTime = errors.New("it is not such a time, in ISO style")

// parseTime refuses a value with more in it than keys of the class have, since
// which of them it matches then depends on a session's time zone.
func parseTime(s string, c class) (string, error) {
	if s == "infinity" || s == "-infinity" {
		return s, nil
	}
	m := isoTime.FindStringSubmatch(s)
	if m == nil || c != instant && m[8] != "" || c == date && m[4] != "" {
		return "", errNotTime
	}
	m[7] += strings.Repeat("0", 9-len(m[7]))
	var n [12]int
	for i := range n {
		n[i], _ = strconv.Atoi(m[i]) // zero for what is absent
	}
	if m[12] != "" {
		n[1] = 1 - n[1]
	}
	east := time.Duration(n[9]*3600+n[10]*60+n[11]) * time.Second
	if m[8] == "-" {
		east = -east
	}
	t := time.Date(n[1], time.Month(n[2]), n[3], n[4], n[5], n[6], n[7], time.UTC)
	if int(t.Month()) != n[2] || t.Day() != n[3] {
		return "", errNotTime
	}
	return t.Add(-east).Format(timeLayout), nil
}

// parseClock returns a time of day in microseconds, as a pgtype.Time holds it.
func parseClock(s string) (string, error) {
	if parts := strings.Split(s, ":"); len(parts) == 3 {
		d, err := time.ParseDuration(parts[0] + "h" + parts[1] + "m" + parts[2] + "s")
		return strconv.FormatInt(d.Microseconds(), 10), err
	}
	return parseInt(s)
}
