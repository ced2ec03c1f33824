package policyfile

import (
	"bytes"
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

// layout is what the file holds.
type layout struct {
	Disabled   *bool
	Defaults   entry
	Partitions map[string]entry
	Loaders    map[string]struct {
		entry
		Partitions map[string]entry
	}
}

// entry is one sparse overlay.
type entry struct {
	// Disabled stands in for Policy.Disabled, which cannot say "inherit".
	Disabled *bool
	loaders.Policy
	partitions map[string]entry // only in a loader's entry
}

func (d *document) policy(loader, partition string, private bool) loaders.Policy {
	defaults, own := d.defaults, d.loaders[loader]
	if private {
		defaults.ProcessTTL, defaults.RedisTTL = nil, nil
	}
	e := own.partitions[partition].over(d.partitions[partition]).over(own).over(defaults)
	e.Policy.Disabled = isTrue(d.disabled) || isTrue(e.Disabled)
	return e.Policy
}

func isTrue(b *bool) bool { return b != nil && *b }

// over returns e, with what it leaves unset taken from base.
func (e entry) over(base entry) entry {
	return entry{Disabled: cmp.Or(e.Disabled, base.Disabled), Policy: loaders.Policy{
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
	switch string(bytes.TrimSpace(text)) {
	case "", "null":
		return nil, errors.New("the file is empty; write {} for no policy")
	}
	var file layout
	if err := decode(text, &file); err != nil {
		return nil, err
	}
	d := &document{file.Disabled, file.Defaults, file.Partitions, map[string]entry{}}
	for name, own := range file.Loaders {
		own.partitions = own.Partitions
		d.loaders[name] = own.entry
	}
	return d, nil
}
