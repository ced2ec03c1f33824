package redisstore

import (
	"crypto/rand"
	"encoding/binary"

	"github.com/fanin-go/fanin/cache"
)

// A log entry has one field. Its value is the version byte, a random nonce and
// any number of records. A record is a letter and a string, which is a uvarint
// length and that many bytes.
const (
	entryField      = "e"
	entryVersion    = 1
	entryHeaderSize = 1 + 8

	recordKind      = 'k' // invalidates a kind
	recordPartition = 'p' // invalidates a partition
	recordKindOfIDs = 'e' // names the kind of the ids that follow
	recordID        = 'i' // invalidates an entity
	recordAll       = '*' // is unreadable on purpose, so that readers drop everything

	// entrySize is where an entry ends. Every catch-up rereads the last one.
	entrySize = 1 << 10
	// maxTargetSize bounds the one target that may take an entry past that.
	maxTargetSize = 5 << 10
)

func newEntry() []byte {
	entry := make([]byte, entryHeaderSize, 64)
	entry[0] = entryVersion
	rand.Read(entry[1:])
	return entry
}

// encodeEntries spreads targets over as many entries as they need.
func encodeEntries(targets []cache.Target) [][]byte {
	var entries [][]byte
	entry, kind, hasKind := newEntry(), "", false
	for _, target := range targets {
		size := len(target.Name) + len(target.ID)
		if len(entry) > entryHeaderSize && len(entry)+size > entrySize {
			entries = append(entries, entry)
			entry, hasKind = newEntry(), false
		}
		switch {
		case size > maxTargetSize:
			entry = appendString(append(entry, recordAll), "")
		case target.Level == cache.Kind:
			entry = appendString(append(entry, recordKind), target.Name)
		case target.Level == cache.Partition:
			entry = appendString(append(entry, recordPartition), target.Name)
		default:
			if !hasKind || kind != target.Name {
				entry = appendString(append(entry, recordKindOfIDs), target.Name)
				kind, hasKind = target.Name, true
			}
			entry = appendString(append(entry, recordID), target.ID)
		}
	}
	return append(entries, entry)
}

// appendTargets decodes an entry. It fails on anything that it does not know.
func appendTargets(targets []cache.Target, entry string) ([]cache.Target, bool) {
	if len(entry) < entryHeaderSize || entry[0] != entryVersion {
		return nil, false
	}
	kind, hasKind := "", false
	for rest := entry[entryHeaderSize:]; rest != ""; {
		record := rest[0]
		size, n := binary.Uvarint([]byte(rest[1:min(len(rest), 1+binary.MaxVarintLen64)]))
		if n <= 0 || size > uint64(len(rest)-1-n) {
			return nil, false
		}
		text := rest[1+n:][:size]
		rest = rest[1+n+len(text):]
		switch {
		case record == recordKind:
			targets = append(targets, cache.Target{Level: cache.Kind, Name: text})
		case record == recordPartition:
			targets = append(targets, cache.Target{Level: cache.Partition, Name: text})
		case record == recordKindOfIDs:
			kind, hasKind = text, true
		case record == recordID && hasKind:
			targets = append(targets, cache.Target{Level: cache.Entity, Name: kind, ID: text})
		default:
			return nil, false
		}
	}
	return targets, true
}
