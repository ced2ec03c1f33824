//go:build !linux

package batcher

import "time"

func nap() { time.Sleep(instant) }
