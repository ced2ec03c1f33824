package redisstore

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/fanin-go/fanin/cache"
)

// Every release must spell token and log keys alike, or instances miss each
// other's invalidations during a deploy:
//
//	NAMESPACE:{NAMESPACE}log                the log
//	NAMESPACE:{NAMESPACE}n                  the namespace's token
//	NAMESPACE:{NAMESPACE}k:KIND             a kind's token
//	NAMESPACE:{TAG}p:PARTITION              a partition's token
//	NAMESPACE:{TAG}eLEN:KIND:ID             an entity's token; LEN is KIND's
//	NAMESPACE:{TAG}vSPACE:LEN:ID:ARGS       a value; LEN is ID's
//
// Only a key's first braces choose its slot, so nothing needs escaping. An
// entity's values have the tag of its token.

func logKey(namespace string) string       { return namespace + ":{" + namespace + "}log" }
func namespaceKey(namespace string) string { return namespace + ":{" + namespace + "}n" }

// absentKey is never set. Deleting it shows whether the log's server takes writes.
func absentKey(namespace string) string { return namespace + ":{" + namespace + "}absent" }

func kindKey(namespace, kind string) string { return namespace + ":{" + namespace + "}k:" + kind }

func partitionKey(namespace, partition string) string {
	tag := tagOf(xxhash.Sum64String(partition))
	return namespace + ":{" + string(tag[:]) + "}p:" + partition
}

func targetKey(namespace string, target cache.Target) (string, error) {
	switch target.Level {
	case cache.Entity:
		return newSpeller(namespace, target.Name).token(target.ID), nil
	case cache.Kind:
		return kindKey(namespace, target.Name), nil
	case cache.Partition:
		return partitionKey(namespace, target.Name), nil
	}
	return "", fmt.Errorf("redisstore: a target has the unknown level %d", target.Level)
}

// sharedKeys names the tokens that every value of a keyspace depends on.
func sharedKeys(space cache.Keyspace) []string {
	keys := append(make([]string, 0, 3), namespaceKey(space.Namespace), kindKey(space.Namespace, space.Kind))
	if space.Partition != "" {
		keys = append(keys, partitionKey(space.Namespace, space.Partition))
	}
	return keys
}

const tagSize = 4

func tagOf(hash uint64) (tag [tagSize]byte) {
	base64.RawURLEncoding.Encode(tag[:], []byte{byte(hash >> 16), byte(hash >> 8), byte(hash)})
	return tag
}

// speller writes the keys of one kind's entities, all into one allocation.
type speller struct {
	namespace   string
	kindHash    uint64
	tokenPrefix string
	valuePrefix string
	text        strings.Builder
}

func newSpeller(namespace, kind string) *speller {
	return &speller{
		namespace:   namespace,
		kindHash:    xxhash.Sum64String(kind),
		tokenPrefix: "e" + strconv.Itoa(len(kind)) + ":" + kind + ":",
	}
}

// newValueSpeller returns a speller that can spell values too, with room for
// a token key and a value key for each of count keys.
func newValueSpeller(space cache.Keyspace, count int, sample cache.Key) *speller {
	s := newSpeller(space.Namespace, space.Kind)
	s.valuePrefix = "v" + spaceDigest(space) + ":"
	const slack = 8 // for the length, and for ids longer than the sample's
	each := 2*(len(s.namespace)+len(":{}")+tagSize+len(sample.ID)) + len(s.tokenPrefix) + len(s.valuePrefix) + len(sample.Args) + slack
	s.text.Grow(count * min(each, 256))
	return s
}

// spaceDigest shortens a keyspace to 128 bits. Users may choose partitions,
// so the hash is a cryptographic one.
func spaceDigest(space cache.Keyspace) string {
	text := append(make([]byte, 0, 256), frameVersion)
	for _, part := range [...]string{space.Kind, space.Loader, space.Fingerprint, space.Partition} {
		text = appendString(text, part)
	}
	sum := sha256.Sum256(text)
	return base64.RawURLEncoding.EncodeToString(sum[:16])
}

func appendString(data []byte, text string) []byte {
	return append(binary.AppendUvarint(data, uint64(len(text))), text...)
}

func (s *speller) token(id string) string {
	start := s.begin(id, s.tokenPrefix)
	s.text.WriteString(id)
	return s.text.String()[start:]
}

func (s *speller) value(key cache.Key) string {
	start := s.begin(key.ID, s.valuePrefix)
	var digits [20]byte
	s.text.Write(strconv.AppendInt(digits[:0], int64(len(key.ID)), 10))
	s.text.WriteByte(':')
	s.text.WriteString(key.ID)
	if key.Args != "" {
		s.text.WriteByte(':')
		s.text.WriteString(key.Args)
	}
	return s.text.String()[start:]
}

func (s *speller) begin(id, prefix string) (start int) {
	start = s.text.Len()
	tag := tagOf(s.kindHash ^ xxhash.Sum64String(id))
	s.text.WriteString(s.namespace)
	s.text.Write([]byte{':', '{', tag[0], tag[1], tag[2], tag[3], '}'})
	s.text.WriteString(prefix)
	return start
}
