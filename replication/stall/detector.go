// Package stall decides whether a data directory's disk is hung, very slow, or well again. It has no I/O, clock, lock
// or goroutine.
//
// It counts ticks and not time. A process that is paused or starved of processor gets fewer ticks, and so does not
// blame its disk. A long sync proves nothing either, since it may have much to write. It only starts a probe, which
// writes and syncs one block, and the disk is judged by that.
package stall

// TicksPerTimeout is the number of ticks in disk.stall.timeout.ms. The limits below are in ticks.
const TicksPerTimeout = 20

const (
	// A probe is quick up to quickProbe, and slow beyond slowProbe. Between them it leaves the state as it is.
	quickProbe, slowProbe = TicksPerTimeout / 4, TicksPerTimeout / 2
	// slowFor is how long probes must be slow in a row for the disk to be very slow.
	slowFor = 2 * TicksPerTimeout
	// longestCall is the age at which any call makes the disk hung. One file's sync may hang while the rest of the disk answers.
	longestCall = 15 * TicksPerTimeout
	// suspiciousCall is the age at which a call starts a probe.
	suspiciousCall = 2
	// An idle disk is probed at idleInterval, and one that is stalled or may be at closeInterval.
	idleInterval, closeInterval = 5 * TicksPerTimeout / 2, TicksPerTimeout / 4
	// withdrawAfter lets the peers probe their own disks first, and say if those are no better. It exceeds quickProbe.
	withdrawAfter = TicksPerTimeout / 2
	// A disk has recovered after quick probes for firstHold. That time doubles, up to longestHold, whenever the disk
	// stalls again within relapseWindow: one that fails only under load would otherwise get the load back at once.
	firstHold, longestHold, relapseWindow = TicksPerTimeout, 16 * TicksPerTimeout, 75 * TicksPerTimeout
)

// Observation is what has been seen since the last tick.
type Observation struct {
	// OldestAppend and OldestCall are the ages of the calls in progress, in ticks. The first is of the kinds that the
	// kernel should answer from memory.
	OldestAppend, OldestCall int
	// Probing says that the last probe has yet to return.
	Probing bool
	// PeerStalled says that another node has just reported a stall.
	PeerStalled bool
	// PeerWithdrawn says that a disk of another node is withdrawn.
	PeerWithdrawn bool
}

// State is what is known of a disk. Its zero value is a healthy one.
type State struct {
	// Stalled says that the disk is hung or very slow, or has not been well for long enough since. The other fields imply it.
	Stalled bool
	// Failing says that it is still hung or very slow.
	Failing bool
	// Hung says that a call has outlasted its limit, and is still in progress.
	Hung bool
	// AppendsHang says that an append would wait too.
	AppendsHang bool
	// Withdrawn says that its replicas leave the groups that can do without them. A disk that is merely no
	// better than a peer's is never withdrawn.
	Withdrawn bool
	// Answering says that a probe has returned in time since the stall began, and that nothing has hung since.
	Answering bool
	// Unresponsive says that the disk has stayed hung for long enough that a peer's would be hung too if the cause were
	// shared, and has not been Answering since. Even slow disks are then better. It implies Withdrawn.
	Unresponsive bool
}

func (s State) answers() bool { return !s.Stalled || s.Answering }

// With is the state of something that needs both disks.
func (s State) With(other State) State {
	return State{
		Stalled: s.Stalled || other.Stalled, Failing: s.Failing || other.Failing, Hung: s.Hung || other.Hung,
		AppendsHang: s.AppendsHang || other.AppendsHang, Withdrawn: s.Withdrawn || other.Withdrawn,
		Answering:    (s.Answering || other.Answering) && s.answers() && other.answers(),
		Unresponsive: s.Unresponsive || other.Unresponsive,
	}
}

// Detector follows one disk. Its zero value is ready for use.
type Detector struct {
	state State

	probing    bool
	probeAge   int  // ticks since the last probe began
	lastQuick  bool // the last probe that returned was quick
	comparing  bool // a peer has stalled, so the next probe must be quick
	compared   bool // the stall rests on that comparison alone
	hungTicks  int  // in a row
	slowTicks  int  // taken by the slow probes in a row
	quickTicks int  // since there was last a reason for the stall
	stateAge   int  // ticks since Stalled changed
	hold       int  // how long probes must be quick for a recovery; zero until the first stall
}

// Tick returns the disk's state, and whether to start a probe now.
func (d *Detector) Tick(o Observation) (state State, probe bool) {
	d.probeAge++
	d.stateAge++
	d.comparing = d.comparing || o.PeerStalled
	late := d.probing && d.probeAge > quickProbe
	// Where the cause is shared, every node must say so before the first withdraws.
	noBetterThanPeer := d.comparing && late
	answered := d.probing && !o.Probing && d.probeAge < TicksPerTimeout
	if d.probing && !o.Probing {
		d.endProbe()
	}
	appendsHang := o.OldestAppend >= TicksPerTimeout
	hung := appendsHang || o.OldestCall >= longestCall || d.probing && d.probeAge >= TicksPerTimeout
	faulty := hung || d.slowTicks >= slowFor
	if !d.state.Stalled && (faulty || noBetterThanPeer) {
		d.beginStall()
	}
	if d.state.Stalled {
		d.compared = d.compared && !faulty
		d.followStall(State{
			Stalled: true, Failing: hung || late || !d.lastQuick, Hung: hung, AppendsHang: appendsHang,
			Answering: !hung && (answered || d.state.Answering),
		}, o.PeerWithdrawn)
	}
	probe = !d.probing && d.probeAge >= d.probeInterval(o)
	if probe {
		d.probing, d.probeAge = true, 0
	}
	return d.state, probe
}

func (d *Detector) endProbe() {
	d.probing, d.comparing, d.lastQuick = false, false, d.probeAge <= quickProbe
	if d.probeAge > slowProbe {
		d.slowTicks += d.probeAge
	} else {
		d.slowTicks = 0
	}
}

func (d *Detector) beginStall() {
	if d.hold > 0 && d.stateAge < relapseWindow {
		d.hold = min(2*d.hold, longestHold)
	} else {
		d.hold = firstHold
	}
	d.state.Stalled, d.stateAge, d.lastQuick, d.compared = true, 0, false, true
}

// followStall adds to a state what depends on how long it has lasted.
func (d *Detector) followStall(next State, peerWithdrawn bool) {
	d.quickTicks++
	slow := d.slowTicks > 0 || d.probing && d.probeAge > slowProbe
	if d.stateAge == 0 || next.Failing && (!d.compared || slow || peerWithdrawn) {
		d.quickTicks = 0
	}
	d.hungTicks++
	if !next.Hung {
		d.hungTicks = 0
	}
	if d.quickTicks >= d.hold {
		d.state, d.stateAge = State{}, 0
		return
	}
	next.Withdrawn = d.state.Withdrawn || next.Failing && !d.compared && d.stateAge >= withdrawAfter
	next.Unresponsive = !next.Answering && (d.state.Unresponsive || d.hungTicks > withdrawAfter)
	d.state = next
}

// probeInterval is the least time from the start of one probe to that of the next.
func (d *Detector) probeInterval(o Observation) int {
	switch {
	case d.comparing:
		return 0
	case d.state.Stalled || d.slowTicks > 0 || o.OldestCall >= suspiciousCall:
		return closeInterval
	}
	return idleInterval
}
