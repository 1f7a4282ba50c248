package sim

import (
	"millrace/replication/raftlog"
)

// observer judges safety. It sees every disk, and counts copies itself: it takes from the cores only what they assert.
type observer struct {
	w       *world
	entries map[raftlog.EntryID]*entry
	logs    [maxDisks]observedLog
	terms   []observedTerm
	commit  *entry // the last entry that is committed and not lost
	// unreported is a lost entry that no committed PossibleLoss covers yet.
	unreported   *entry
	damagedDisks diskSet
}

// observedLog is a disk's log.
type observedLog struct {
	last, lastSynced *entry
	// The last commits that relied on this disk's page cache, and on the disk itself.
	owedInMemory, owedOnDisk *entry
}

// observedTerm is an election that was won.
type observedTerm struct {
	term         uint64
	last         *entry // of the winner's log
	possibleLoss bool
}

func (o *observer) bootstrap(w *world, voters diskSet) {
	root := &entry{id: raftlog.EntryID{Index: 1}, voters: voters}
	o.w, o.entries, o.commit = w, map[raftlog.EntryID]*entry{root.id: root}, root
}

// appended checks log matching: an entry has one author, and the same predecessor in every log.
func (o *observer) appended(r *replica, id raftlog.EntryID, meta *raftlog.MetaEntry) {
	parent, e := o.logs[r.disk.number].last, o.entries[id]
	switch {
	case e == nil && id.Index == parent.id.Index+1:
		e = &entry{
			id: id, parent: parent,
			voters: parent.voters, votersSince: parent.votersSince, durableRule: parent.durableRule, lossTerm: parent.lossTerm,
		}
		o.entries[id] = e
	case e == nil || e.parent != parent:
		o.w.failf(LogMatching, "n%d stores %v after %v", r.node.id, id, parent.id)
	}
	if meta != nil {
		if meta.Members != nil && o.w.setOf(meta.Members.Voters) != parent.voters {
			e.voters, e.votersSince = o.w.setOf(meta.Members.Voters), e
		}
		if meta.PossibleLoss {
			e.lossTerm = id.Term
		}
		e.durableRule = e.durableRule || meta.DurableRule
	}
	o.logs[r.disk.number].last = e
	e.held |= r.disk.bit()
}

// logChanged follows every other change to what a node holds.
func (o *observer) logChanged(n *node) {
	d, l := n.disk, &o.logs[n.disk.number]
	meta := d.stored.record.Meta
	l.lastSynced = o.entries[lastOf(meta, d.batches[:d.synced])]
	if n.replica != nil {
		meta = n.replica.record.Meta
	}
	l.last = o.entries[lastOf(meta, d.batches)]
	for e := l.last; e != nil && e.held&d.bit() == 0; e = e.parent {
		e.held |= d.bit()
	}
	for e := l.lastSynced; e != nil && e.synced&d.bit() == 0; e = e.parent {
		e.synced |= d.bit()
	}
}

func (o *observer) damaged(d *disk) { o.damagedDisks |= d.bit() }

// check follows each of a replica's events. Its votes are trusted according to its integrity, so that must be true.
func (o *observer) check(r *replica) {
	l := &o.logs[r.disk.number]
	if reported := r.view().Last(); l.last != nil && l.last.id != reported {
		o.w.failf(LogMatching, "n%d takes its log to end with %v, and it ends with %v", r.node.id, reported, l.last.id)
	}
	integrity := r.integrity()
	if owed := l.owedInMemory.kept(); integrity == raftlog.Intact && !l.last.includes(owed) {
		o.w.failf(FalseIntegrity, "n%d is intact without %v, which was committed in its memory", r.node.id, owed.id)
	}
	if owed := l.owedOnDisk.kept(); integrity != raftlog.Damaged && !l.lastSynced.includes(owed) {
		o.w.failf(FalseIntegrity, "n%d is %v without %v, which was committed on its disk", r.node.id, integrity, owed.id)
	}
}

// elected checks that a term has one leader, and that this one holds what earlier terms have committed.
func (o *observer) elected(r *replica, possibleLoss bool) {
	w, won := o.w, observedTerm{r.record.Term, o.logs[r.disk.number].last, possibleLoss}
	for _, earlier := range o.terms {
		if earlier.term != won.term {
			continue
		}
		// A group's only member stores its term with its no-op, and nobody hears of the term before that.
		noOp := raftlog.EntryID{Index: earlier.last.id.Index + 1, Term: won.term}
		if earlier.last.voters != r.disk.bit() || o.entries[noOp] != nil && o.entries[noOp].synced != 0 {
			w.failf(TwoLeaders, "term %d is won twice", won.term)
		}
		delete(o.entries, noOp)
	}
	o.terms = append(o.terms, won)
	w.counts.elected(r, won)
	if o.commit.commitTerm > won.term {
		return // its votes were late, and a later leader has been judged
	}
	for ; !won.last.includes(o.commit); o.commit = o.commit.parent {
		o.excuse(o.commit, r, won)
	}
}

// excuse lets a committed entry be missing from a leader's log only as the promise does.
func (o *observer) excuse(e *entry, r *replica, won observedTerm) {
	w := o.w
	var holders diskSet
	for _, n := range w.nodes {
		if o.logs[n.disk.number].last.includes(e) {
			holders |= n.disk.bit()
		}
	}
	damaged := e.held&o.damagedDisks != 0
	switch {
	case holders&won.last.voters != 0, holders&e.commitVoters != 0 && !damaged:
		w.failf(LostCommit, "n%d leads term %d without %v, which is committed and which a voter holds", r.node.id, won.term, e.id)
	case e.onDisk && !damaged:
		w.failf(LostCommit, "n%d leads term %d without %v, which was committed on disk", r.node.id, won.term, e.id)
	case !won.possibleLoss && !r.node.version2:
		w.failf(SilentLoss, "n%d leads term %d without %v, and reports no possible loss", r.node.id, won.term, e.id)
	case damaged:
		w.counts[LossesToDamage]++
	default:
		w.counts[LossesToPowerCuts]++
	}
	r.tracef("lacks the committed entry %v, which is excused", e.id)
	e.lost = true
	if w.upgraded { // the release neither reports a loss nor keeps another's report
		o.unreported = e
	}
}

// committed checks the commit rule, and that commits never disagree.
func (o *observer) committed(r *replica, raftIndex uint64) {
	w, term, last := o.w, r.leader.Term, o.logs[r.disk.number].last
	e := last.at(raftIndex)
	if e == nil || e.id.Term != term {
		w.failf(CommitRule, "n%d commits index %d, which is not of its term %d", r.node.id, raftIndex, term)
	}
	rule := o.ruleOf(r, e, last)
	if w.tracing() {
		r.tracef("COMMITS %v: %v", e.id, rule)
	}
	if !e.includes(o.commit) && !o.commit.includes(e) {
		w.failf(DifferentCommits, "n%d commits %v, and %v was committed in another log", r.node.id, e.id, o.commit.id)
	}
	for _, later := range o.terms {
		if later.term > term && !later.last.includes(e) {
			w.failf(LostCommit, "n%d commits %v, which the leader of term %d lacks", r.node.id, e.id, later.term)
		}
	}
	if lost := o.unreported; lost != nil && term > lost.commitTerm {
		if !e.includes(lost) && e.lossTerm <= lost.commitTerm {
			w.failf(SilentLoss, "n%d commits %v in a log that lacks %v, and that carries no PossibleLoss", r.node.id, e.id, lost.id)
		}
		o.unreported = nil
	}
	for fresh := e; fresh.id.Index > o.commit.id.Index; fresh = fresh.parent {
		fresh.commitTerm, fresh.commitVoters, fresh.lost = term, last.voters, false
		w.counts[rule]++
	}
	if e.id.Index > o.commit.id.Index {
		o.commit = e
	}
	o.rely(e, last, rule)
}

// ruleOf finds the rule that allows a commit. last is the end of the leader's log, whose membership and rule apply.
func (o *observer) ruleOf(r *replica, e, last *entry) Counter {
	s, voters := &o.w.scenario, last.voters
	switch {
	case o.isOnDisk(e, last):
		return CommitsOnDisk
	case s.FlushEach:
	case voters.size() == 1:
		if e.held&voters != 0 && (s.SkipUnreplicatedSync || r.node.version2) {
			return CommitsUnreplicated
		}
	case voters.replicas().size() == 1:
	case last.durableRule && (voters|e.voters).replicas()&^e.held == 0: // a voter that a later entry removes can still be elected
		return CommitsInAllMemory
	case !last.durableRule && e.held.isMajorityOf(voters):
		return CommitsInMajorityMemory
	}
	o.w.failf(CommitRule, "n%d commits %v, which %d of %d voters have held and %d have synced",
		r.node.id, e.id, (e.held & voters).size(), voters.size(), (e.synced & voters).size())
	return 0
}

// isOnDisk reports whether a majority has synced an entry, or every replica with a vote has. In that case a majority
// must have synced the latest change of voters, and some entry of the leader's term.
func (o *observer) isOnDisk(e, last *entry) bool {
	if e.synced.isMajorityOf(last.voters) {
		return true
	}
	first := last
	for first != last.votersSince && first.parent.id.Term == last.id.Term {
		first = first.parent
	}
	return last.voters.replicas()&^e.synced == 0 && first.synced.isMajorityOf(last.voters)
}

// rely notes whose copies a commit under the durable rule depends on.
func (o *observer) rely(e, last *entry, rule Counter) {
	for kept := e; rule == CommitsOnDisk && kept != nil && !kept.onDisk; kept = kept.parent {
		kept.onDisk = true
	}
	if !last.durableRule {
		return
	}
	for _, n := range o.w.nodes {
		l, voter := &o.logs[n.disk.number], n.disk.bit()&last.voters
		switch {
		case rule == CommitsInAllMemory && voter != 0:
			l.owedInMemory = e
		case rule == CommitsOnDisk && voter&e.synced != 0:
			l.owedOnDisk = e
		}
		if n.replica != nil {
			o.check(n.replica)
		}
	}
}

// reportedOnDisk checks a leader's report that an entry is committed, and on a majority's disks.
func (o *observer) reportedOnDisk(r *replica, raftIndex uint64) {
	last := o.logs[r.disk.number].last
	e := last.at(raftIndex)
	switch {
	case e == nil || e.commitTerm == 0:
		o.w.failf(FalseOnDisk, "n%d reports index %d on disk, which is not committed", r.node.id, raftIndex)
	case o.isOnDisk(e, last):
		o.w.counts[OnDiskReports]++
		o.rely(e, last, CommitsOnDisk)
	case last.voters.size() > 1 || !r.leader.SkipUnreplicatedSync:
		o.w.failf(FalseOnDisk, "n%d reports %v on disk, which %d of %d voters have synced",
			r.node.id, e.id, (e.synced & last.voters).size(), last.voters.size())
	}
}

// applied checks that a replica shows its consumers only what has been committed.
func (o *observer) applied(n *node, id raftlog.EntryID) {
	e := o.logs[n.disk.number].last.at(id.Index)
	if e == nil || e.id != id || e.commitTerm == 0 && e.parent != nil {
		o.w.failf(DifferentCommits, "n%d applies %v, which is not committed", n.id, id)
	}
}

// committedVoters is the last committed entry of a leader's log that changed the voters, or nil.
func (o *observer) committedVoters(leader *replica) *entry {
	e := o.logs[leader.disk.number].last.votersSince
	for e != nil && e.commitTerm == 0 {
		e = e.parent.votersSince
	}
	return e
}

// installing checks that a snapshot leaves a replica the change of voters that was committed when it was sent, if the
// replica has had that. Without it, the replica could be elected by voters that no longer count.
func (o *observer) installing(r *replica, snapshot raftlog.EntryID, change *entry) {
	last := o.logs[r.disk.number].last
	if change != nil && change.held&r.disk.bit() != 0 && (last == nil || last.includes(change)) && snapshot.Index < change.id.Index {
		o.w.failf(OldMembership, "n%d installs a snapshot through %v, which lacks the change of voters %v", r.node.id, snapshot, change.id)
	}
}
