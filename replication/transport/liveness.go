package transport

import (
	"errors"
	"fmt"
	"time"

	"millrace/internal/vfs"
)

// pingsPerTimeout leaves room for several late answers before a peer is taken to be down.
const pingsPerTimeout = 6

// ping returns when the peer is down. Any answer is a sign of life, even a refusal.
func (s *session) ping(c *client) error {
	timeout := s.m.options.Timeout
	ticker := time.NewTicker(timeout / pingsPerTimeout)
	defer ticker.Stop()
	for {
		answered := make(chan error, 1)
		s.readers.Go(func() {
			_, err := c.call(nil, kindPing, nil, vfs.Range{})
			answered <- err
		})
		err := awaitAnswer(answered, ticker.C)
		switch {
		case errors.Is(err, errSilent):
			return fmt.Errorf("%s was silent for %v", s.address, timeout)
		case errors.Is(err, ErrInterrupted):
			return fmt.Errorf("the connection to %s ended", s.address)
		}
		select {
		case <-ticker.C:
		case <-c.closed:
		}
		for i := range s.lanes {
			if lane := s.lanes[i].client.Load(); lane != nil {
				lane.closeIfStalled(time.Now())
			}
		}
	}
}

var errSilent = errors.New("no answer")

// awaitAnswer counts ticks instead of reading the clock. A ticker drops the ticks that nobody takes, so time in which
// this node was paused, or starved of processor time, is not held against its peer.
func awaitAnswer(answered <-chan error, ticks <-chan time.Time) error {
	for range pingsPerTimeout - 1 { // the last answer came a tick before the ping
		select {
		case err := <-answered:
			return err
		case <-ticks:
		}
	}
	return errSilent
}
