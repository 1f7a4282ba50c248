package exit

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"millrace/cmd/millrace/internal/output"
)

// echoWindow is how long a further signal counts as the same one: make and other wrappers pass on a
// signal that the whole process group has had already.
const echoWindow = 500 * time.Millisecond

// WatchSignals hands over the first SIGINT or SIGTERM. At the second it tells the user the
// consequence and ends the process.
func WatchSignals(consequence string) <-chan os.Signal {
	signals, first := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		first <- <-signals
		for began := time.Now(); time.Since(began) < echoWindow; {
			<-signals
		}
		output.Notef("second signal: %s", consequence)
		os.Exit(Failure)
	}()
	return first
}

// UntilSignal gives a context that the first signal ends.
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
