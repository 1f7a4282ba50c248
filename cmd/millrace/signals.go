package main

import (
	"os"
	"os/signal"
	"syscall"
)

// watchSignals hands over the first SIGINT or SIGTERM. At the second it tells the user the
// consequence and ends the process.
func watchSignals(consequence string) <-chan os.Signal {
	signals, first := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		first <- <-signals
		<-signals
		notify("second signal: %s", consequence)
		os.Exit(exitFailure)
	}()
	return first
}
