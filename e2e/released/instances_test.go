package released_test

import (
	"fmt"
	"testing"
)

func TestInstancesSeeEachOthersInvalidations(t *testing.T) {
	for layer, flag := range map[string]string{"process": "-redis-ttl=0", "redis": "-process-ttl=0"} {
		t.Run(layer, func(t *testing.T) {
			d := deploy(t)
			released, current := d.start("released", flag), d.start("current", flag)
			for writer, reader := range map[*peer]*peer{released: current, current: released} {
				for _, loader := range ruled {
					invalidate(writer, reader, loader, "entity")
					invalidate(writer, reader, loader, "kind")
				}
				invalidate(writer, reader, "tenant", "partition")
			}
		})
	}
}

func invalidate(writer, reader *peer, loader, level string) {
	after := fmt.Sprintf("the %s peer invalidated the %s", writer.version, level)
	writer.do("invalidate", loader, written, "kind") // earlier calls have changed the row
	reader.warm(loader)
	writer.warm(loader)
	writer.exec(update)
	reader.wantCached("the other's fills", written, loader)
	writer.do("invalidate", loader, written, level)
	if level != "kind" {
		reader.wantCached(after, bystander, loader)
	}
	// The writer fills first, which must not revive the reader's old entry.
	writer.wantFresh(after, loader)
	reader.wantFresh(after, loader)
}

// Whether a version uses the other's entry or passes it over, the value must be
// whole. A peer compares each field, and fails on a codec's error.
func TestInstancesNeverMisreadEachOthersEntries(t *testing.T) {
	d := deploy(t)
	released, current := d.start("released", "-process-ttl=0"), d.start("current", "-process-ttl=0")
	for first, second := range map[*peer]*peer{released: current, current: released} {
		for _, loader := range ruled {
			first.do("invalidate", loader, written, "kind")
		}
		first.warm(ruled...)
		second.wantFresh("the other's fills", ruled...)
		second.warm(ruled...)
		first.wantCached("the other's fills", written, ruled...)
		first.wantFresh("the other's fills", ruled...)
	}
}
