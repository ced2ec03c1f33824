package measure

import (
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// turnsApart separates the turns of rounds, and of clients within a round.
const turnsApart = 7919

// Timed returns a runner whose clients each repeat op, and time every call.
// op picks its input by turn, and checks its own answer.
func Timed(clients int, op func(turn int) error) Runner {
	return Runner{Run: func(round int, d time.Duration) (Run, error) {
		var group errgroup.Group
		latencies, began := make([][]time.Duration, clients), time.Now()
		for client := range clients {
			group.Go(func() error {
				for turn := (round*clients + client) * turnsApart; ; turn++ {
					start := time.Now()
					err := op(turn)
					latencies[client] = append(latencies[client], time.Since(start))
					if err != nil || time.Since(began) >= d {
						return err
					}
				}
			})
		}
		err := group.Wait()
		elapsed, all := time.Since(began), slices.Concat(latencies...)
		return Run{Ops: len(all), Elapsed: elapsed, Latencies: all}, err
	}}
}

// Tight returns a runner for an op that may cost less than a look at the clock.
func Tight(op func(turn int) error) Runner {
	return Runner{Run: func(_ int, d time.Duration) (Run, error) {
		var run Run
		for began := time.Now(); run.Elapsed < d; run.Elapsed = time.Since(began) {
			for range run.Ops/16 + 1 {
				if err := op(run.Ops); err != nil {
					return Run{}, err
				}
				run.Ops++
			}
		}
		return run, nil
	}}
}
