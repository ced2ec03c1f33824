package policyfile

import (
	"cmp"
	"errors"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fanin-go/fanin/loaders"
)

// document is a parsed file. It never changes.
type document struct {
	disabled   *bool
	defaults   entry
	partitions map[string]entry
	loaders    map[string]entry
}

// entry is one sparse overlay.
type entry struct {
	loaders.Policy
	// disabled stands in for Policy.Disabled, which cannot say "inherit".
	disabled   *bool
	partitions map[string]entry // only in a loader's entry
}

func (d *document) policy(loader, partition string, private bool) loaders.Policy {
	defaults, own := d.defaults, d.loaders[loader]
	if private {
		defaults.ProcessTTL, defaults.RedisTTL = nil, nil
	}
	e := own.partitions[partition].over(d.partitions[partition]).over(own).over(defaults)
	e.Disabled = isTrue(d.disabled) || isTrue(e.disabled)
	return e.Policy
}

func isTrue(b *bool) bool { return b != nil && *b }

// over returns e, with what it leaves unset taken from base.
func (e entry) over(base entry) entry {
	return entry{disabled: cmp.Or(e.disabled, base.disabled), Policy: loaders.Policy{
		Memo:        cmp.Or(e.Memo, base.Memo),
		Coalesce:    cmp.Or(e.Coalesce, base.Coalesce),
		ProcessTTL:  cmp.Or(e.ProcessTTL, base.ProcessTTL),
		RedisTTL:    cmp.Or(e.RedisTTL, base.RedisTTL),
		NotFoundTTL: cmp.Or(e.NotFoundTTL, base.NotFoundTTL),
		ReadTimeout: cmp.Or(e.ReadTimeout, base.ReadTimeout),
		StaleFor:    cmp.Or(e.StaleFor, base.StaleFor),
		ProcessRamp: cmp.Or(e.ProcessRamp, base.ProcessRamp),
		RedisRamp:   cmp.Or(e.RedisRamp, base.RedisRamp),
		ShadowRamp:  cmp.Or(e.ShadowRamp, base.ShadowRamp),
	}}
}

func parse(contents []byte) (*document, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), contents)
	if err != nil {
		return nil, err
	}
	r, err := newReader(text)
	if err != nil {
		return nil, err
	}
	d := &document{}
	err = r.fields([]field{
		{"disabled", scalar(r, &d.disabled, parseSwitch)},
		{"defaults", func() error { return r.fields(d.defaults.fields(r)) }},
		{"partitions", entries(r, &d.partitions, (*entry).fields)},
		{"loaders", entries(r, &d.loaders, (*entry).loaderFields)},
	})
	if err != nil {
		return nil, r.locate(err)
	}
	return d, nil
}

func (e *entry) fields(r *reader) []field {
	fields := []field{
		{"disabled", scalar(r, &e.disabled, parseSwitch)},
		{"memo", scalar(r, &e.Memo, parseSwitch)},
		{"coalesce", scalar(r, &e.Coalesce, parseSwitch)},
		{"processTTL", scalar(r, &e.ProcessTTL, parseDuration)},
		{"redisTTL", scalar(r, &e.RedisTTL, parseDuration)},
		{"notFoundTTL", scalar(r, &e.NotFoundTTL, parseDuration)},
		{"readTimeout", scalar(r, &e.ReadTimeout, parseDuration)},
		{"staleFor", scalar(r, &e.StaleFor, parseDuration)},
		{"processRamp", scalar(r, &e.ProcessRamp, parsePercentage)},
		{"redisRamp", scalar(r, &e.RedisRamp, parsePercentage)},
		{"shadowRamp", scalar(r, &e.ShadowRamp, parsePercentage)},
	}
	// Validating after each field makes the error point at the one that is wrong.
	for i, f := range fields {
		fields[i].read = func() error { return errors.Join(f.read(), e.Validate()) }
	}
	return fields
}

func (e *entry) loaderFields(r *reader) []field {
	return append(e.fields(r), field{"partitions", entries(r, &e.partitions, (*entry).fields)})
}

// entries reads an object of entries by name.
func entries(r *reader, into *map[string]entry, fieldsOf func(*entry, *reader) []field) func() error {
	return func() error {
		*into = map[string]entry{}
		return r.object(func(name string) error {
			if _, ok := (*into)[name]; ok {
				return errDuplicate
			}
			var e entry
			err := r.fields(fieldsOf(&e, r))
			(*into)[name] = e
			return err
		})
	}
}
