package work

import "runtime"

// GrowStack makes room on a new goroutine's stack. Growing it later costs more for
// each frame that it then has, and under a lock every other caller waits for that too.
//
//go:noinline
func GrowStack() {
	var room [768]byte
	runtime.KeepAlive(&room)
}
