package values

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// zone is a location other than UTC and Local, at one instant.
type zone struct {
	name   string
	offset int
	fixed  bool
}

// maxZones is above the number of zones in use on Earth, times their offsets.
const maxZones = 4096

// zones keeps the locations that were decoded, since loading one reads a file.
type zones struct {
	locations sync.Map // zone → *time.Location
	count     atomic.Int64
}

// coder carries a time as [seconds, nanoseconds, zone], where zone is nil for
// UTC, true for Local, or [name, offset, fixed]. The monotonic reading means
// nothing to another process, and is dropped.
func (zs *zones) coder() coder {
	return coder{
		encode: func(e *encoder, v reflect.Value) error {
			if err := zs.encode(e, *timeAt(v)); err != nil {
				return &refusal{reason: " is in a time zone that cannot be loaded by its name", cause: err}
			}
			return nil
		},
		decode: func(d *decoder, v reflect.Value) (err error) {
			*timeAt(v), err = zs.decode(d)
			return err
		},
		body: 3,
	}
}

func (zs *zones) encode(e *encoder, t time.Time) error {
	if err := errors.Join(e.EncodeArrayLen(3), e.EncodeInt(t.Unix()), e.EncodeInt(int64(t.Nanosecond()))); err != nil {
		return err
	}
	switch t.Location() {
	case time.UTC:
		return e.EncodeNil()
	case time.Local:
		return e.EncodeBool(true)
	}
	abbreviation, offset := t.Zone()
	start, end := t.ZoneBounds()
	z := zone{name: t.Location().String(), offset: offset}
	z.fixed = start.IsZero() && end.IsZero() && abbreviation == z.name
	if !z.fixed {
		if _, err := zs.place(t, z); err != nil {
			return err
		}
	}
	return errors.Join(e.EncodeArrayLen(3), e.EncodeString(z.name), e.EncodeInt(int64(z.offset)), e.EncodeBool(z.fixed))
}

func (zs *zones) decode(d *decoder) (time.Time, error) {
	err := d.expectArray(3)
	seconds, secondsErr := d.DecodeInt64()
	nanoseconds, nanosecondsErr := d.DecodeInt64()
	if err != nil || secondsErr != nil || nanosecondsErr != nil {
		return time.Time{}, errors.Join(err, secondsErr, nanosecondsErr)
	}
	t := time.Unix(seconds, nanoseconds)
	switch {
	case d.skipNil():
		return t.UTC(), nil
	case d.skip(msgpcode.True):
		return t, nil
	}
	err = d.expectArray(3)
	name, nameErr := d.view()
	offset, offsetErr := d.DecodeInt()
	fixed, fixedErr := d.DecodeBool()
	if err := errors.Join(err, nameErr, offsetErr, fixedErr); err != nil {
		return time.Time{}, err
	}
	return zs.place(t, zone{string(name), offset, fixed})
}

// place returns t in z. It fails if this machine's rules for z give another offset.
func (zs *zones) place(t time.Time, z zone) (time.Time, error) {
	location, err := zs.location(z)
	if err != nil {
		return time.Time{}, err
	}
	t = t.In(location)
	if _, offset := t.Zone(); offset != z.offset {
		return time.Time{}, fmt.Errorf("time zone %q has other rules on this machine", z.name)
	}
	return t, nil
}

func (zs *zones) location(z zone) (*time.Location, error) {
	const maxName = 128
	if known, ok := zs.locations.Load(z); ok {
		return known.(*time.Location), nil
	}
	location := time.FixedZone(z.name, z.offset)
	if !z.fixed {
		var err error
		if location, err = time.LoadLocation(z.name); err != nil {
			return nil, err
		}
	}
	if len(z.name) <= maxName && zs.count.Add(1) <= maxZones {
		zs.locations.Store(z, location)
	}
	return location, nil
}
