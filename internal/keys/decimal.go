package keys

import (
	"errors"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"unsafe"
)

// decimal is how a pgtype.Numeric and a shopspring decimal begin.
type decimal struct {
	digits   *big.Int
	exponent int32
}

func startsAsDecimal(t reflect.Type) bool {
	return t.NumField() >= 2 && t.Field(0).Type == reflect.TypeFor[*big.Int]() && t.Field(1).Type.Kind() == reflect.Int32
}

func (d *decimal) weigh() int {
	if d.digits == nil {
		return 0
	}
	return d.digits.BitLen() / 3
}

var errNotDecimal = errors.New("it is not a decimal number in range")

// set gives d new digits that end in no zero, so that 1.50 is 1.5.
func (d *decimal) set(digits string, exponent int) error {
	short := strings.TrimRight(digits, "0")
	if exponent += len(digits) - len(short); digits != "" && strings.Trim(short, "-") == "" {
		short, exponent = "0", 0
	}
	n, ok := new(big.Int).SetString(short, 10)
	if !ok || exponent > math.MaxInt32 {
		return errNotDecimal
	}
	d.digits, d.exponent = n, int32(exponent)
	return nil
}

func (d *decimal) appendTo(out []byte) []byte {
	if d.digits == nil {
		return append(out, '0')
	}
	if out = append(out, d.digits.String()...); d.exponent != 0 {
		out = strconv.AppendInt(append(out, 'e'), int64(d.exponent), 10)
	}
	return out
}

func (f *field) settleDecimal(base unsafe.Pointer) error {
	switch d := at[decimal](base, f.offset); {
	case f.nan != 0 && *at[bool](base, f.nan):
		f.clear(base)
		*at[bool](base, f.nan) = true
	case f.infinite(base) != 0:
		d.digits, d.exponent = nil, 0
	case d.digits == nil:
		return d.set("0", 0)
	default:
		return d.set(d.digits.String(), int(d.exponent))
	}
	return nil
}

func parseDecimal(s string) (string, error) {
	if s == "NaN" || s == "Infinity" || s == "-Infinity" {
		return strings.ToLower(s), nil
	}
	whole, fraction, _ := strings.Cut(s, ".")
	var d decimal
	err := d.set(whole+fraction, -len(fraction))
	return string(d.appendTo(nil)), err
}
