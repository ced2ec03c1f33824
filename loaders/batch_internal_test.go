package loaders

import "testing"

// A list's keys can reach a batch in parts, as its Redis reads end.
func TestAListFindsTheKeysThatJoinedBetweenItsParts(t *testing.T) {
	b := &batch[int, int]{queue: &queue[int, int]{lane: &lane[int, int]{}}}
	for _, f := range []*flight[int, int]{{key: 1, list: 7}, {key: 2}, {key: 3, list: 7}, {key: 2, list: 7}} {
		b.put(f, b.slotOf(f))
	}
	if len(b.keys) != 3 {
		t.Fatalf("the batch has the keys %v", b.keys)
	}
}
