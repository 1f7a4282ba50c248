package shareleader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	"millrace/broker/config/groupconf"
	"millrace/broker/share"
)

const (
	lettersAtOnce  = 500
	lettersTimeout = 30 * time.Second
	// After a failure the wait doubles from the first of these to the second.
	minLettersRetry = 100 * time.Millisecond
	maxLettersRetry = 5 * time.Second
)

// writeLetters writes dead letters until none is left, or the share partition is dropped. It never gives one up.
func (p *sharePartition) writeLetters() {
	defer p.leave()
	retry := minLettersRetry
	for {
		letters := p.commitLetters()
		if len(letters) == 0 {
			return
		}
		next, err := p.sendLetters(letters)
		p.mu.Lock()
		p.mu.state.Archive(letters, next)
		newFailure := err != nil && p.mu.lettersErr == nil
		p.mu.lettersErr = err
		p.settleLocked(time.Now(), p.settings())
		p.mu.Unlock()
		if newFailure && !p.dropped() {
			p.runtime.Cluster.SampledLogger.Error().Err(err).Stringer("share_partition", p.key).
				Msg("cannot write dead letters; their records are kept, and the write is repeated")
		}
		if err == nil {
			retry = minLettersRetry
		} else if sleep(p.ctx, retry) {
			retry = min(2*retry, maxLettersRetry)
		}
	}
}

// commitLetters returns the next letters once their records are stored as archiving, so that no leader delivers them again.
// The same write stores the end of the letters before them.
func (p *sharePartition) commitLetters() []share.Letters {
	var writes writeBatch
	var err error
	p.mu.Lock()
	letters := p.mu.state.Letters(lettersAtOnce)
	p.mu.writingLetters = len(letters) > 0
	if p.dropped() {
		err = errReloading
	} else {
		writes.addLocked(p, &err)
	}
	p.mu.Unlock()
	writes.commit(p.runtime)
	if err != nil {
		return nil
	}
	return letters
}

var errNoWriter = errors.New("this node cannot write dead letters")

// sendLetters returns the offset below which the records may be archived.
func (p *sharePartition) sendLetters(letters []share.Letters) (next int64, err error) {
	t, _, leads := p.leading()
	switch {
	case !leads:
		return 0, errReloading
	case p.settings().DeadLetterTopic == "": // the operator has turned dead letters off, or this node is behind
		return p.skipLetters()
	case p.runtime.DeadLetters == nil:
		return 0, errNoWriter
	}
	ctx, cancel := context.WithTimeout(p.ctx, lettersTimeout)
	defer cancel()
	next, err = p.runtime.DeadLetters.Write(ctx, p.key.Group, t, p.key.Partition, letters)
	if err == nil {
		next = math.MaxInt64
	}
	return next, err
}

// skipLetters lets records be archived without letters, once the group is known to have no dead-letter topic.
// If it has one after all, none may be archived yet, and the next round writes their letters.
func (p *sharePartition) skipLetters() (next int64, err error) {
	asked := time.Now()
	if err := p.refreshSettings(p.ctx, asked); err != nil {
		return 0, fmt.Errorf("cannot confirm that the group has no dead-letter topic: %w", err)
	}
	switch {
	case p.runtime.maySkip(p.key.Group, asked):
		return math.MaxInt64, nil
	case p.settings().DeadLetterTopic == "":
		return 0, errors.New("this node has not yet put the group's dead-letter topic into force")
	}
	return 0, nil
}

// refreshSettings puts into force every setting of the group that had been acknowledged by some time.
func (p *sharePartition) refreshSettings(ctx context.Context, at time.Time) error {
	c, group := p.runtime.Cluster, p.key.Group
	if err := c.ConfirmSettings(ctx, at); err != nil {
		return err
	}
	if !maps.Equal(c.State().GroupSettings[group], c.View().State.GroupSettings[group]) {
		c.Reconcile(c.Context)
	}
	return nil
}

// maySkip reports whether a group is known to have had no acknowledged dead-letter topic at some time.
// It reads the State, since the View follows that only once the node has synced it and opened its new replicas.
func (r *Runtime) maySkip(group string, at time.Time) bool {
	return r.Cluster.SettingsConfirmed(at) && strings.TrimSpace(r.Cluster.State().GroupSettings[group][groupconf.DeadLetterTopic]) == ""
}
