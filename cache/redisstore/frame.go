package redisstore

import (
	"encoding/binary"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/fanin-go/fanin/cache"
)

const (
	frameVersion    = 1
	frameHeaderSize = 1 + 3*8
)

// frame is a stored value: the version byte, three big-endian 64-bit numbers
// in the order of the fields, and the payload.
type frame struct {
	seal     seal
	filledAt int64 // Unix microseconds on the server's clock
	ttl      time.Duration
	payload  []byte
}

func (f frame) encode() []byte {
	data := append(make([]byte, 0, frameHeaderSize+len(f.payload)), frameVersion)
	data = binary.BigEndian.AppendUint64(data, uint64(f.seal))
	data = binary.BigEndian.AppendUint64(data, uint64(f.filledAt))
	data = binary.BigEndian.AppendUint64(data, uint64(f.ttl))
	return append(data, f.payload...)
}

// decodeFrame returns a frame whose payload is a part of data.
func decodeFrame(data []byte) (f frame, ok bool) {
	if len(data) < frameHeaderSize || data[0] != frameVersion {
		return frame{}, false
	}
	f = frame{
		seal:     seal(binary.BigEndian.Uint64(data[1:])),
		filledAt: int64(binary.BigEndian.Uint64(data[9:])),
		ttl:      time.Duration(binary.BigEndian.Uint64(data[17:])),
		payload:  data[frameHeaderSize:],
	}
	return f, f.filledAt >= 0 && f.ttl >= 0
}

// entry dates the frame by now, the server's time in Unix microseconds.
func (f frame) entry(now int64) cache.Entry {
	age := max(now-f.filledAt, 0) // the clock may have stepped back
	return cache.Entry{Payload: f.payload, Age: time.Duration(age) * time.Microsecond, TTL: f.ttl}
}

// seal is a digest of all the tokens that a value depends on.
type seal uint64

func (s seal) with(token string) seal {
	// The odd factor makes the order of the tokens count.
	return s*0x9e3779b97f4a7c15 + seal(xxhash.Sum64String(token))
}

// A [cache.Token] is a seal and the server's time at the fence.
const fenceSize = 2 * 8

func appendFence(data []byte, s seal, now int64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(data, uint64(s)), uint64(now))
}

func decodeFence(token cache.Token) (s seal, fencedAt int64, ok bool) {
	if len(token) != fenceSize {
		return 0, 0, false
	}
	data := []byte(token)
	return seal(binary.BigEndian.Uint64(data)), int64(binary.BigEndian.Uint64(data[8:])), true
}
