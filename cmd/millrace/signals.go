package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// echoWindow is how long a further signal counts as the same one: make and other wrappers pass on a
// signal that the whole process group has had already.
const echoWindow = 500 * time.Millisecond

// watchSignals hands over the first SIGINT or SIGTERM. At the second it tells the user the
// consequence and ends the process.
func watchSignals(consequence string) <-chan os.Signal {
	signals, first := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		first <- <-signals
		for began := time.Now(); time.Since(began) < echoWindow; {
			<-signals
		}
		notify("second signal: %s", consequence)
		os.Exit(exitFailure)
	}()
	return first
}
