package values

import (
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// MaxBytes is the size of the largest encoded value that is cached.
const MaxBytes = 8 << 20

// compressFrom is the size below which compression costs a read more than it saves.
const compressFrom = 4 << 10

// A payload's first byte.
const (
	flagNotFound byte = iota
	flagPlain
	flagZstd
)

// These hold only buffers, start no goroutine, and fail only on a bad option.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxBytes), zstd.WithDecoderConcurrency(0))
		return decoder
	})
)

// Pack returns the payload to store for an encoded value, or for not-found.
// It is never empty.
func Pack(encoded []byte, found bool) []byte {
	if !found {
		return []byte{flagNotFound}
	}
	if len(encoded) >= compressFrom {
		if payload := compressor().EncodeAll(encoded, []byte{flagZstd}); len(payload) < len(encoded) {
			return payload
		}
	}
	return append(append(make([]byte, 0, 1+len(encoded)), flagPlain), encoded...)
}

// Unpack reverses [Pack]. It refuses a value of more than [MaxBytes]. The
// result may share payload's memory.
func Unpack(payload []byte) (encoded []byte, found bool, err error) {
	if len(payload) == 0 {
		return nil, false, errors.New("the payload is empty")
	}
	switch flag, body := payload[0], payload[1:]; {
	case len(body) > MaxBytes:
		return nil, false, fmt.Errorf("the payload has %d bytes; the limit is %d", len(body), MaxBytes)
	case flag == flagNotFound && len(body) == 0:
		return nil, false, nil
	case flag == flagPlain:
		return body, true, nil
	case flag == flagZstd && len(body) > 0:
		if encoded, err = decompressor().DecodeAll(body, nil); err != nil {
			return nil, false, fmt.Errorf("decompressing the payload: %w", err)
		}
		return encoded, true, nil
	default:
		return nil, false, fmt.Errorf("the payload has an unknown form (flag %d, %d bytes)", flag, len(body))
	}
}
