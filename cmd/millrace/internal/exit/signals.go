package exit

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"millrace/cmd/millrace/internal/output"
)

// repeatWindow is how long a further signal counts as the same one: make and other wrappers pass on a
// signal that the whole process group has had already.
const repeatWindow = 500 * time.Millisecond

// WatchSignals delivers the first SIGINT or SIGTERM. At the second it prints the consequence and ends the process.
func WatchSignals(consequence string) <-chan os.Signal {
	signals, first := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		first <- <-signals
		for began := time.Now(); time.Since(began) < repeatWindow; {
			<-signals
		}
		output.Notef("second signal: %s", consequence)
		os.Exit(Failure)
	}()
	return first
}

// UntilSignal is WatchSignals with a context that the first signal cancels.
func UntilSignal(parent context.Context, consequence string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	signals := WatchSignals(consequence)
	go func() {
		select {
		case <-signals:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
