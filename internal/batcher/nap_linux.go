package batcher

import "syscall"

// nap sleeps for about 50 µs, the kernel's slack. Go's own shortest sleep takes a
// millisecond on an idle core.
func nap() {
	_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 1}, nil) // a signal only shortens it
}
