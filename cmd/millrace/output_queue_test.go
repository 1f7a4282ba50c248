package main

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// gatedOutput takes nothing while a test keeps its gate shut.
type gatedOutput struct {
	gate chan struct{}
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *gatedOutput) Write(line []byte) (int, error) {
	<-o.gate
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(line)
}

func (o *gatedOutput) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func TestAHungOutputHoldsTheServerUpOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, lost := &gatedOutput{gate: make(chan struct{})}, make(chan int64, 1)
		q := newOutputQueue(out, time.Second, func(lines int64) { lost <- lines })
		defer close(q.lines)
		began := time.Now()
		var want strings.Builder
		for i := range 1 + queuedLines + 5 {
			_, _ = fmt.Fprintln(q, i)
			if i <= queuedLines {
				fmt.Fprintln(&want, i)
			}
		}
		if waited := time.Since(began); waited != time.Second {
			t.Errorf("the lines waited for %v", waited)
		}
		close(out.gate)
		if lines := <-lost; lines != 5 {
			t.Errorf("%d lines are said to be lost", lines)
		}
		_, _ = fmt.Fprintln(q, "last")
		if out.String() != want.String()+"last\n" {
			t.Error("the output lacks a line that was queued, or one that Write should have waited for")
		}
	})
}
