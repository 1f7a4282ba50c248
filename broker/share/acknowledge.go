package share

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/config/groupconf"
	"millrace/protocol"
)

// The types of acknowledgement, with Kafka's numbers.
const (
	Gap     int8 = 0 // the offset holds no record
	Accept  int8 = 1
	Release int8 = 2
	Reject  int8 = 3
	Renew   int8 = 4
)

// Ack acknowledges a range of records.
type Ack struct {
	Offsets
	Types []int8 // one for the whole range, or one for each offset
}

// CheckAcks refuses acknowledgements that are malformed whatever the state.
func CheckAcks(acks []Ack, mayRenew bool) error {
	previous := int64(-1)
	for _, a := range acks {
		switch {
		case a.First > a.Last || a.First < previous:
			return protocol.Errorf(kerr.InvalidRequest, "the acknowledgement of offsets %d to %d is out of order", a.First, a.Last)
		case len(a.Types) == 0 || len(a.Types) > 1 && int64(len(a.Types)) != a.size():
			return protocol.Errorf(kerr.InvalidRequest, "the acknowledgement of offsets %d to %d has %d types", a.First, a.Last, len(a.Types))
		case slices.Min(a.Types) < Gap || slices.Max(a.Types) > Renew:
			return protocol.Errorf(kerr.InvalidRequest, "the acknowledgement of offsets %d to %d has an unknown type", a.First, a.Last)
		case !mayRenew && slices.Contains(a.Types, Renew):
			return protocol.Errorf(kerr.InvalidRequest, "a request that renews locks must set IsRenewAck")
		}
		previous = a.Last
	}
	return nil
}

// verdict is a part of an Ack that has one type.
type verdict struct {
	Offsets
	kind int8
}

// Acknowledge applies all of a member's acknowledgements, which have passed CheckAcks, or none. As in Kafka it ignores those
// of records below the start offset. It reports whether any but renewals were among them, and so Changes must be committed
// before the member is told.
func (p *Partition) Acknowledge(now time.Time, settings *groupconf.Settings, member string, acks []Ack) (store bool, _ error) {
	var verdicts []verdict
	previous := int64(math.MinInt64)
	for _, a := range acks {
		store = store || slices.Min(a.Types) != Renew
		if a.Last < p.start {
			continue
		}
		if a.First == previous {
			return false, protocol.Errorf(kerr.InvalidRecordState, "offset %d is acknowledged twice", a.First)
		}
		if err := p.checkHeld(member, a.Offsets); err != nil {
			return false, err
		}
		if !settings.Renew && slices.Contains(a.Types, Renew) {
			return false, protocol.Errorf(kerr.InvalidRecordState, "the group has share.renew.acknowledge.enable=false")
		}
		verdicts, previous = appendVerdicts(verdicts, a), a.Last
	}
	rewrite(p, verdicts, func(v verdict, r *run) {
		switch {
		case r.state != acquired: // retention has completed it
		case v.kind == Renew:
			r.until = now.Add(settings.LockDuration)
		case v.kind == Release:
			p.release(r, now, settings)
		case v.kind == Reject:
			p.giveUp(r, true, settings)
		default:
			r.finish()
		}
	})
	return store, nil
}

func (p *Partition) checkHeld(member string, o Offsets) error {
	if o.Last >= p.end() {
		kind := kerr.InvalidRequest
		if len(p.runs) == 0 {
			kind = kerr.InvalidRecordState
		}
		return protocol.Errorf(kind, "offset %d has not been acquired", o.Last)
	}
	for r := range p.within(o) {
		switch {
		case r.state == acquired && r.member != member:
			return protocol.Errorf(kerr.InvalidRecordState, "offset %d is locked by another member", r.First)
		case r.state != acquired && r.Last >= p.logStart:
			return protocol.Errorf(kerr.InvalidRecordState, "offset %d is not acquired; its lock may have expired", r.First)
		}
	}
	return nil
}

func appendVerdicts(verdicts []verdict, a Ack) []verdict {
	if len(a.Types) == 1 {
		return append(verdicts, verdict{a.Offsets, a.Types[0]})
	}
	for i, kind := range a.Types {
		offset := a.First + int64(i)
		if i > 0 && kind == a.Types[i-1] {
			verdicts[len(verdicts)-1].Last = offset
		} else {
			verdicts = append(verdicts, verdict{Offsets{offset, offset}, kind})
		}
	}
	return verdicts
}

// Holds reports whether a member has any lock.
func (p *Partition) Holds(member string) bool {
	return p.totals[acquired] > 0 && slices.ContainsFunc(p.runs, func(r run) bool { return r.state == acquired && r.member == member })
}

// ReleaseAll releases every record that a member has locked.
func (p *Partition) ReleaseAll(now time.Time, settings *groupconf.Settings, member string) {
	if p.Holds(member) {
		p.changeAll(func(r *run) {
			if r.state == acquired && r.member == member {
				p.release(r, now, settings)
			}
		})
	}
}

// release ends a delivery that has failed.
func (p *Partition) release(r *run, now time.Time, settings *groupconf.Settings) {
	switch backoff := settings.Backoff.After(int(r.deliveries)); {
	case int(r.deliveries) >= settings.DeliveryLimit:
		p.giveUp(r, false, settings)
	case backoff > 0:
		r.status = status{state: waiting, deliveries: r.deliveries, origin: r.origin, until: now.Add(backoff)}
	default:
		r.status = status{state: available, deliveries: r.deliveries, origin: r.origin}
	}
}

// giveUp ends the deliveries of records that nobody has accepted.
func (p *Partition) giveUp(r *run, rejected bool, settings *groupconf.Settings) {
	if settings.DeadLetterTopic == "" && !p.unconfirmed {
		p.dead += r.size()
		r.finish()
		return
	}
	r.status = status{state: archiving, deliveries: r.deliveries, rejected: rejected}
}
