package servecmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"millrace/broker"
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
		out, onDropped := &gatedOutput{gate: make(chan struct{})}, make(chan int64, 1)
		q := newOutputQueue(out, time.Second, func(lines int64) { onDropped <- lines })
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
		if lines := <-onDropped; lines != 5 {
			t.Errorf("%d lines are said to be lost", lines)
		}
		_, _ = fmt.Fprintln(q, "last")
		if out.String() != want.String()+"last\n" {
			t.Error("the output lacks a line that was queued, or one that Write should have waited for")
		}
	})
}

func TestAuditLinesWaitForASlowOutputAndAreOutBeforeTheExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &gatedOutput{gate: make(chan struct{})}
		q := newOutputQueue(out, time.Second, func(lines int64) { t.Errorf("%d lines are lost", lines) })
		defer close(q.lines)
		const lines = 2 * queuedLines
		go func() {
			for range lines {
				time.Sleep(2 * time.Second)
				out.gate <- struct{}{}
			}
		}()
		ctx, stopped := context.WithCancel(t.Context())
		q.beginStop(ctx)
		for range lines {
			_, _ = fmt.Fprintln(auditOutput{q})
		}
		stopped()
		if err := q.drain(); err != nil || len(out.String()) != lines {
			t.Errorf("%d lines are out, and the error is %v", len(out.String()), err)
		}
	})
}

func TestAStopGivesUpOnAHungOutputAndFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &gatedOutput{gate: make(chan struct{})}
		q := newOutputQueue(out, time.Second, func(int64) {})
		defer close(q.lines)
		defer close(out.gate)
		q.beginStop(t.Context())
		for range 2 * queuedLines {
			_, _ = fmt.Fprintln(auditOutput{q})
		}
		if q.drain() == nil {
			t.Error("the lines were lost without a word")
		}
	})
}

func TestASignalEndsAStartThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signalled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := awaitStart(signalled, func() (*broker.Broker, error) {
			<-t.Context().Done()
			return nil, context.Canceled
		})
		if !errors.Is(err, errStartAbandoned) {
			t.Errorf("the start ended with %v", err)
		}
	})
}
