package values_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/fanin-go/fanin/internal/values"
)

func TestPackCompressesOnlyWhenItHelps(t *testing.T) {
	noise := make([]byte, 100_000)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	for name, c := range map[string]struct {
		encoded []byte
		most    int
	}{
		"empty":   {nil, 1},
		"small":   {[]byte("small"), 6},
		"noise":   {noise, len(noise) + 1},
		"largest": {make([]byte, values.MaxBytes), 10_000},
	} {
		payload := values.Pack(c.encoded, true)
		got, found, err := values.Unpack(payload)
		if err != nil || !found || !bytes.Equal(got, c.encoded) || len(payload) > c.most {
			t.Errorf("%s: %d bytes packed to %d and came back as %d, %v, %v", name, len(c.encoded), len(payload), len(got), found, err)
		}
	}
	if _, found, err := values.Unpack(values.Pack(nil, false)); found || err != nil {
		t.Errorf("not-found came back as %v, %v", found, err)
	}
}

func TestUnpackRefusesBadPayloads(t *testing.T) {
	compressed := values.Pack(make([]byte, values.MaxBytes), true)
	// A streamed frame does not say how large it is.
	streamed := bytes.NewBuffer([]byte{compressed[0]})
	w := must(zstd.NewWriter(streamed))
	for range 200 {
		must(w.Write(make([]byte, 1<<20)))
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	for name, payload := range map[string][]byte{
		"empty":           nil,
		"unknown flag":    {99, 1},
		"long not-found":  append(values.Pack(nil, false), 1),
		"truncated":       compressed[:len(compressed)-1],
		"too large":       values.Pack(make([]byte, values.MaxBytes+1), true),
		"too large plain": append(values.Pack(nil, true), make([]byte, values.MaxBytes+1)...),
		"two frames":      append(bytes.Clone(compressed), compressed[1:]...),
		"streamed":        streamed.Bytes(),
	} {
		allocated := allocatedBy(func() {
			if _, found, err := values.Unpack(payload); err == nil || found {
				t.Errorf("%s: got %v, %v", name, found, err)
			}
		})
		if allocated > 10*values.MaxBytes {
			t.Errorf("%s: allocated %d bytes", name, allocated)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(values.Pack(nil, false))
	f.Add(values.Pack([]byte("small"), true))
	f.Add(values.Pack(bytes.Repeat([]byte("large"), 2000), true))
	f.Fuzz(func(t *testing.T, payload []byte) {
		encoded, found, err := values.Unpack(payload)
		if err != nil {
			return
		}
		again, foundAgain, err := values.Unpack(values.Pack(encoded, found))
		if err != nil || foundAgain != found || !bytes.Equal(again, encoded) || len(encoded) > values.MaxBytes {
			t.Errorf("%d bytes, found %v, came back as %d, %v, %v", len(encoded), found, len(again), foundAgain, err)
		}
	})
}
