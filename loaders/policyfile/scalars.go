package policyfile

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The errors here continue a sentence that starts with the value.

func parseSwitch(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("is neither true nor false")
	}
	return on, nil
}

func parsePercentage(text string) (float64, error) {
	percent, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(text, "%")), 64)
	if err != nil {
		return 0, errors.New("is not a percentage; write a number such as 25 or 0.5")
	}
	return percent, nil
}

// durationTerm matches the first term of a duration such as "1 hour, 30 min".
var durationTerm = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)[\s\pZ]*(\pL+)[\s\pZ,]*`)

// parseDuration takes what time.ParseDuration does, and also spaces, days, and
// units that are spelled out.
func parseDuration(text string) (time.Duration, error) {
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		if number == 0 {
			return 0, nil
		}
		return 0, errors.New(`is ambiguous without a unit; write it like "30s" or "30ms"`)
	}
	nanoseconds := 0.0
	for first := true; first || text != ""; first = false {
		term := durationTerm.FindStringSubmatch(text)
		if term == nil || unit(term[2]) == 0 {
			return 0, errors.New(`is not a duration of zero or more; write it like "500ms", "30s", "1h30m" or "2d"`)
		}
		if term[2] == "M" {
			return 0, errors.New(`is ambiguous, since M can mean months; write "m" for minutes`)
		}
		// A number out of range is infinite, and is refused below.
		count, _ := strconv.ParseFloat(term[1], 64)
		nanoseconds += count * float64(unit(term[2]))
		text = text[len(term[0]):]
	}
	if nanoseconds >= math.MaxInt64 {
		return 0, errors.New("is too long")
	}
	return time.Duration(math.Round(nanoseconds)), nil
}

// unit returns zero for a word that is not one.
func unit(word string) time.Duration {
	switch strings.ToLower(word) {
	case "ns":
		return time.Nanosecond
	case "us", "µs", "μs", "microsecond", "microseconds":
		return time.Microsecond
	case "ms", "msec", "msecs", "millis", "millisecond", "milliseconds":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return 24 * time.Hour
	case "w", "week", "weeks":
		return 7 * 24 * time.Hour
	default:
		return 0
	}
}
