package scope

import "context"

// Driver is a caller that knows when its wave of loads is complete, as an
// executor does. Its batches wait for its word, and not for the pacer.
type Driver interface {
	// Hold is given the wave of each new key, and so may be given one many times.
	// The driver must send it later, or return false to leave it to the pacer.
	// Hold is called under fanin's locks, so it must not block, load or send.
	Hold(wave Wave) bool
	// Wait stands in for each wait of a load, and returns when done is closed or
	// ctx has ended.
	Wait(ctx context.Context, done <-chan struct{})
}

// Wave is a batch that is gathering keys.
type Wave interface {
	// Send lets it leave. It does not block, and may be called again.
	Send()
}

// Wait blocks until done is closed, or reports false because ctx has ended.
func Wait(ctx context.Context, driver Driver, done <-chan struct{}) bool {
	if driver != nil {
		driver.Wait(ctx, done)
	} else if cancelled := ctx.Done(); cancelled == nil {
		<-done
		return true
	} else {
		select {
		case <-done:
			return true
		case <-cancelled:
		}
	}
	select {
	case <-done:
		return true
	default:
		return false
	}
}
