/*
 * Raft among voters whose logs lose their unsynced tails. README.md gives the rule, the bounds,
 * the switches and what is left out.
 */

#ifndef VOTERS
#define VOTERS 3
#endif
#ifndef TERMS
#define TERMS 2
#endif
#ifndef RECORDS
#define RECORDS 1
#endif
#ifndef FIRST_FAULT_TERM
#define FIRST_FAULT_TERM 0
#endif
#ifndef MAX_DAMAGED
#define MAX_DAMAGED (MAJORITY - 1)
#endif

#if VOTERS > 5 || TERMS > 7 || TERMS + RECORDS > 14
#error the fields of Voter are too narrow for these bounds
#endif

#define MAJORITY (VOTERS / 2 + 1)
#define EVERY_VOTER ((1 << VOTERS) - 1)
#define SLOTS (TERMS + RECORDS + 2)

#define FOLLOWER 0
#define CANDIDATE 1
#define LEADER 2

#define INTACT 0
#define SUSPECT 1 /* may have lost an unsynced tail */
#define DAMAGED 2 /* may have lost synced entries */

/* The ways to commit, from the weakest promise to the strongest. */
#define MAJORITY_MEMORY 1
#define EVERY_MEMORY 2
#define MAJORITY_DISK 3

typedef Voter {
	/* Durable. */
	unsigned term : 3;
	unsigned health : 2;
	bool voted;              /* in this term; for whom is in that candidate's tally */
	bool syncOnly;           /* the note that it acknowledges only what it has synced */
	unsigned last : 4;
	unsigned synced : 4;
	unsigned changeOver : 4; /* the index of the entry that carries the new rule, or 0 */

	/* Lost with the role. */
	unsigned role : 2;
	unsigned votes : 3;
	unsigned undamagedVotes : 3;
	unsigned intactVotes : 3;
	unsigned commit : 4;
	byte inMemory[VOTERS];   /* the highest index that each voter has reported */
	byte onDisk[VOTERS];
	byte target[VOTERS];     /* the index that makes each follower intact again */

	byte log[SLOTS];         /* the term of each entry, from index 1; 0 where there is none */
};

/* What an observer knows, which no voter acts on. */
typedef Record {
	byte index, term;
	byte ackedIn;            /* the earliest term in which it was acknowledged, or 0 */
	byte ackedBy;            /* the strongest way in which it has been committed, or 0 */
	byte takenFrom;          /* a bit for each voter that lacks it because of a power cut or damage */
};

Voter v[VOTERS];
Record record[RECORDS];
byte written;
#ifdef REACH_SYNC_ONLY
byte restartedWithNote;          /* a bit for each voter */
#endif

/* Scratch values, which never outlive a step. */
hidden byte i, r, c, common, reported, copies, diskCopies, way, granted, undamaged, intact;
hidden byte lostByLeader, lostEverywhere, wasReached;

#define max(a, b) ((a) > (b) -> (a) : (b))
#define min(a, b) ((a) < (b) -> (a) : (b))
#define eachVoter(n) for (n : 0 .. VOTERS - 1)
#define eachRecord for (r : 0 .. RECORDS - 1)

/* A meta entry is the no-op that opens a term, or the change-over entry. */
#define isMeta(n, at) (v[n].log[at] != v[n].log[(at) - 1] || (at) == v[n].changeOver)
#define lastTerm(n) v[n].log[v[n].last]
#define upToDate(a, b) (lastTerm(a) > lastTerm(b) || lastTerm(a) == lastTerm(b) && v[a].last >= v[b].last)
#define holds(n) (record[r].index > 0 && v[n].log[record[r].index] == record[r].term)
#define established(n) (v[n].role == LEADER && lastTerm(n) == v[n].term)

/* Voters are interchangeable, so making them leave term 0 in order loses no case and saves states. */
#define inOrder(n) (n == 0 || v[max(n, 1) - 1].term > 0)

/* The rule, and the switches that each break one part of it. */

#if defined(OLD_RULE)
#define hasNewRule(n) false
#elif defined(CHANGE_OVER)
#define hasNewRule(n) (v[n].changeOver > 0)
#else
#define hasNewRule(n) true
#endif

/* Only these switches read the commit index, which would multiply the states of the other searches. */
#if defined(CLEAR_AT_COMMIT) || defined(OLD_COMMIT_AFTER_ENTRY)
#define READS_COMMIT_INDEX
#endif

#ifdef OLD_COMMIT_AFTER_ENTRY
#define commitsByNewRule(n) (hasNewRule(n) && v[n].commit >= v[n].changeOver)
#else
#define commitsByNewRule(n) hasNewRule(n)
#endif

#ifdef NEW_ELECTION_WITHOUT_ENTRY
#define electsByNewRule(n) true
#else
#define electsByNewRule(n) hasNewRule(n)
#endif

#ifdef MEMORY_OF_MAJORITY
#define MEMORY_COPIES MAJORITY
#elif defined(MEMORY_OF_ONE)
#define MEMORY_COPIES VOTERS
#else
#define MEMORY_COPIES max(VOTERS, 2)
#endif

#ifdef MEMORY_AS_DISK
#define diskEnd(n) v[n].last
#else
#define diskEnd(n) v[n].synced
#endif

#ifdef NOTE_KEPT
#define memoryEnd(n) v[n].last
#else
#define memoryEnd(n) (v[n].syncOnly -> v[n].synced : v[n].last)
#endif

#ifdef NO_INTACT_VOTE
#define INTACT_VOTES 0
#else
#define INTACT_VOTES 1
#endif

#ifdef DAMAGED_VOTES_COUNT
#define countsAsUndamaged(n) true
#else
#define countsAsUndamaged(n) (v[n].health != DAMAGED)
#endif

#define wins(n, all, notDamaged, notSuspect) ((all) == VOTERS || (notSuspect) >= MAJORITY || \
	electsByNewRule(n) && (notDamaged) >= MAJORITY && (notSuspect) >= INTACT_VOTES)

/* The leader's last index and commit index only rise in a term, so the earliest sample allowed is the least safe. */
#ifdef CLEAR_AT_COMMIT
#define sample(n) v[n].commit
#else
#define sample(n) v[n].last
#endif

#ifdef DAMAGE_CLEARS_UNSYNCED
#define mayClearAt(n, at) true
#else
#define mayClearAt(n, at) (v[n].health != DAMAGED || v[n].synced >= (at))
#endif

#ifdef NOTE_WHILE_SUSPECT
#define mayNote(n) (v[n].health != DAMAGED)
#else
#define mayNote(n) (v[n].health == INTACT)
#endif

/* A meta entry is synced in a file of its own, so a power cut takes it only with a record before it. */
#ifdef NO_SYNC_OF_META
#define canEndAt(n, length) true
#else
#define canEndAt(n, length) (length == v[n].last || !isMeta(n, length + 1))
#endif

#ifdef REAL_DISK
#define damageCanEndAt(n, length) canEndAt(n, length)
#else
#define damageCanEndAt(n, length) true
#endif

/* The observer. */

inline reach(condition) {
	wasReached = condition;
	assert(!wasReached)
}

/* A record with no copy left cannot return, and forgetting it merges many states. */
inline checkCopies() {
	eachRecord {
		copies = 0;
		eachVoter(i) { copies = copies + holds(i) };
		if
		:: copies == 0 ->
			lostEverywhere = record[r].ackedBy == MAJORITY_DISK && MAX_DAMAGED < MAJORITY ||
				record[r].ackedBy == EVERY_MEMORY && (VOTERS == 1 || record[r].takenFrom != EVERY_VOTER);
			assert(!lostEverywhere);
#ifdef REACH_LAST_COPY
			reach(record[r].ackedBy == EVERY_MEMORY);
#endif
			record[r].index = 0; record[r].term = 0;
			record[r].ackedIn = 0; record[r].ackedBy = 0; record[r].takenFrom = 0
		:: else
		fi
	}
}

/* Checks each leader, and each voter that would win if one more election, beyond TERMS, were held at once. */
inline checkLeaders() {
	eachRecord {
		eachVoter(c) {
			if
			:: record[r].ackedIn > 0 && !holds(c) ->
				granted = 0; undamaged = 0; intact = 0;
				eachVoter(i) {
					if
					:: upToDate(c, i) ->
						granted++;
						undamaged = undamaged + countsAsUndamaged(i);
						intact = intact + (v[i].health == INTACT)
					:: else
					fi
				};
				lostByLeader = v[c].role == LEADER && v[c].term > record[r].ackedIn ||
					wins(c, granted, undamaged, intact);
				assert(!lostByLeader)
			:: else
			fi
		}
	}
}

/* Checks that the elections which the rule is meant to allow do happen. */
inline observeWin(n) {
	eachRecord {
		if
		:: record[r].ackedIn > 0 && record[r].ackedIn < v[n].term && holds(n) && v[n].votes < VOTERS ->
#if defined(REACH_MEMORY)
			reach(record[r].ackedBy == EVERY_MEMORY && record[r].takenFrom != 0 && v[n].intactVotes == 1)
#elif defined(REACH_DISK)
			reach(record[r].ackedBy == MAJORITY_DISK && v[n].intactVotes == 1)
#elif defined(REACH_SYNC_ONLY)
			reach(restartedWithNote == EVERY_VOTER && v[n].intactVotes == MAJORITY)
#elif defined(REACH_UNCOMMITTED_ENTRY)
			copies = 0;
			eachVoter(i) { copies = copies + hasNewRule(i) };
			reach(record[r].ackedBy == MAJORITY_MEMORY && copies == 1 && v[n].intactVotes == 1)
#else
			skip
#endif
		:: else
		fi
	}
}

/* The voters. */

inline stepDown(n) {
	v[n].role = FOLLOWER;
	v[n].votes = 0; v[n].undamagedVotes = 0; v[n].intactVotes = 0;
	v[n].commit = 0;
	eachVoter(i) { v[n].inMemory[i] = 0; v[n].onDisk[i] = 0; v[n].target[i] = 0 }
}

inline hear(n, newTerm) {
	if
	:: newTerm > v[n].term -> v[n].term = newTerm; v[n].voted = false; stepDown(n)
	:: else
	fi
}

inline truncate(n, length) {
	do
	:: v[n].last > length -> v[n].log[v[n].last] = 0; v[n].last--
	:: else -> break
	od;
	v[n].synced = min(v[n].synced, length);
	v[n].changeOver = (v[n].changeOver > length -> 0 : v[n].changeOver);
	checkCopies()
}

inline sync(n) {
	printf("%d syncs\n", n);
	v[n].synced = v[n].last
}

inline store(n, entryTerm, carriesNewRule) {
	v[n].last++;
	v[n].log[v[n].last] = entryTerm;
	v[n].changeOver = ((carriesNewRule) -> v[n].last : v[n].changeOver);
	printf("%d stores index %d of term %d; its change-over is at %d\n", n, v[n].last, entryTerm, v[n].changeOver);
#if defined(NO_SYNC_OF_META)
	v[n].synced = (isMeta(n, v[n].last) -> v[n].last - 1 : v[n].synced);
#elif !defined(NO_SYNC_BEFORE_META)
	v[n].synced = (isMeta(n, v[n].last) -> v[n].last : v[n].synced);
#endif
	eachRecord { record[r].takenFrom = record[r].takenFrom & ~(holds(n) << n) }
}

inline becomeIntact(n) {
	v[n].health = INTACT;
	eachVoter(i) { v[i].target[n] = 0 }
}

inline vote(n, candidate) {
	v[n].voted = true;
	v[candidate].votes++;
	v[candidate].undamagedVotes = v[candidate].undamagedVotes + countsAsUndamaged(n);
	v[candidate].intactVotes = v[candidate].intactVotes + (v[n].health == INTACT)
}

inline campaign(n) {
	v[n].term++;
	stepDown(n);
	v[n].role = CANDIDATE;
	vote(n, n)
}

inline requestVote(candidate, n) {
	hear(n, v[candidate].term);
	if
	:: !v[n].voted && upToDate(candidate, n) -> vote(n, candidate)
	:: else
	fi
}

inline win(n) {
	printf("%d wins term %d with %d votes: %d not damaged, %d intact\n",
		n, v[n].term, v[n].votes, v[n].undamagedVotes, v[n].intactVotes);
	observeWin(n);
	stepDown(n);
	v[n].role = LEADER;
	eachVoter(i) { v[n].target[i] = (v[i].health == INTACT -> 0 : sample(n)) }
}

/*
 * Raises a match index to the index in reported; not even a power cut lowers it. An index commits nothing until
 * it reaches the leader's term. Rounding it down to a record merges states.
 */
inline raiseMatch(leader, matchIndex) {
	reported = (v[leader].log[reported] == v[leader].term -> reported : 0);
#ifndef READS_COMMIT_INDEX
	do
	:: reported > 0 && isMeta(leader, reported) -> reported--
	:: else -> break
	od;
#endif
	matchIndex = max(matchIndex, reported)
}

/* Reports how much of the leader's log, up to an index that matches, a voter has. The leader is a voter too. */
inline report(leader, n, matched) {
	reported = min(matched, memoryEnd(n));
	raiseMatch(leader, v[leader].inMemory[n]);
#ifndef OLD_RULE
	reported = min(matched, diskEnd(n));
	raiseMatch(leader, v[leader].onDisk[n])
#endif
}

/* Sets way to the strongest way in which the leader can commit an index, or to 0. */
inline decide(leader, at) {
	copies = 0; diskCopies = 0;
	eachVoter(i) {
		copies = copies + (v[leader].inMemory[i] >= at);
		diskCopies = diskCopies + (v[leader].onDisk[i] >= at)
	};
	if
	:: !commitsByNewRule(leader) -> way = (copies >= MAJORITY -> MAJORITY_MEMORY : 0)
	:: commitsByNewRule(leader) && diskCopies >= MAJORITY -> way = MAJORITY_DISK
	:: else -> way = (copies >= MEMORY_COPIES -> EVERY_MEMORY : 0)
	fi
}

/* The leader acknowledges a record as early as it may, which is the hardest case for safety. */
inline acknowledge(leader) {
	report(leader, leader, v[leader].last);
	eachRecord {
		decide(leader, record[r].index);
		if
		:: holds(leader) && way > 0 ->
			printf("%d commits index %d in way %d\n", leader, record[r].index, way);
#ifdef REACH_OLD_RULE_AGAIN
			eachVoter(i) { reach(way == MAJORITY_MEMORY && hasNewRule(i) && lastTerm(i) < record[r].term) };
#endif
			record[r].ackedBy = max(record[r].ackedBy, way);
			record[r].ackedIn = (record[r].ackedIn == 0 -> v[leader].term : min(record[r].ackedIn, v[leader].term))
		:: else
		fi
	}
}

inline advanceCommitIndex(leader) {
	for (c : v[leader].commit + 1 .. v[leader].last) {
		decide(leader, c);
		v[leader].commit = (way > 0 -> c : v[leader].commit)
	}
}

/* The first meta entry of a term is its no-op, which makes the winner intact. */
inline appendMeta(leader, carriesNewRule) {
	store(leader, v[leader].term, carriesNewRule);
	becomeIntact(leader);
	acknowledge(leader)
}

inline produce(leader) {
	store(leader, v[leader].term, false);
	record[written].index = v[leader].last;
	record[written].term = v[leader].term;
	written++;
	acknowledge(leader)
}

/* Begins an append: sets common to where the two logs part. */
inline findCommon(leader, n) {
	hear(n, v[leader].term);
	stepDown(n);
	common = 0;
	do
	:: common < v[leader].last && v[n].log[common + 1] == v[leader].log[common + 1] -> common++
	:: else -> break
	od
}

inline copyEntry(leader, n) {
	if
	:: common < v[leader].last ->
		truncate(n, common);
		common++;
		store(n, v[leader].log[common], common == v[leader].changeOver)
	:: else
	fi
}

/* Ends an append. */
inline reply(leader, n) {
	if
	:: v[n].health != INTACT && common >= v[leader].target[n] && mayClearAt(n, v[leader].target[n]) ->
		printf("%d is intact again\n", n);
#ifdef REACH_REPAIR
		eachRecord { reach(v[n].health == DAMAGED && record[r].ackedBy == MAJORITY_DISK && holds(n)) };
#endif
		becomeIntact(n)
	:: else
	fi;
	report(leader, n, common);
	acknowledge(leader)
}

/* A voter that syncs before each acknowledgement but has no note yet does nothing that others cannot. */
inline writeNote(n) {
#ifndef NOTE_WITHOUT_SYNC
	sync(n);
#endif
	printf("%d notes that it is sync-only\n", n);
	v[n].syncOnly = true
}

inline restart(n, length, newHealth) {
	printf("%d keeps %d of %d entries, and restarts in health %d\n", n, length, v[n].last, newHealth);
	eachRecord { record[r].takenFrom = record[r].takenFrom | (holds(n) && record[r].index > length) << n };
	truncate(n, length);
#ifdef REAL_DISK
	v[n].synced = length;
#endif
#ifdef REACH_SYNC_ONLY
	restartedWithNote = restartedWithNote | v[n].syncOnly << n;
#endif
	stepDown(n);
	v[n].health = newHealth;
#ifndef STALE_SAMPLE
	eachVoter(i) { v[i].target[n] = (v[i].role == LEADER && v[n].health != INTACT -> sample(i) : 0) }
#endif
}

#ifdef DAMAGE_FORGOTTEN
#define healthAfterPowerCut(n) (v[n].syncOnly -> INTACT : SUSPECT)
#else
#define healthAfterPowerCut(n) (v[n].health == DAMAGED -> DAMAGED : (v[n].syncOnly -> INTACT : SUSPECT))
#endif

#define damagedAt(step) (step < VOTERS && v[(_pid + step) % VOTERS].health == DAMAGED)
#define mayBeDamaged (damagedAt(1) + damagedAt(2) + damagedAt(3) + damagedAt(4) < MAX_DAMAGED)

/* A power cut that takes nothing only narrows what a voter may do, so most searches leave it out. */
#ifdef HARMLESS_CUTS
#define MIN_TAKEN 0
#else
#define MIN_TAKEN 1
#endif

#define me v[_pid]

active [VOTERS] proctype voter() {
	byte kept;
	do
	:: d_step { me.term < TERMS && inOrder(_pid) -> campaign(_pid); skip }
	:: d_step { me.role == CANDIDATE && wins(_pid, me.votes, me.undamagedVotes, me.intactVotes) -> win(_pid); skip }
	:: d_step { me.role == LEADER && !established(_pid) -> appendMeta(_pid, false); skip }
#ifdef CHANGE_OVER
	:: d_step { me.role == LEADER && !hasNewRule(_pid) -> appendMeta(_pid, true); skip }
#endif
	:: d_step { established(_pid) && written < RECORDS -> produce(_pid); skip }
#ifndef OLD_RULE
	:: d_step { established(_pid) && me.synced < me.last -> sync(_pid); acknowledge(_pid); skip }
#endif
#ifdef READS_COMMIT_INDEX
	:: d_step { established(_pid) -> advanceCommitIndex(_pid); skip }
#endif
#ifdef SYNC_ONLY
	:: d_step { !me.syncOnly && mayNote(_pid) -> writeNote(_pid) }
	:: d_step { me.syncOnly -> printf("%d removes its note\n", _pid); me.syncOnly = false }
#endif
	:: atomic { /* A power cut. */
		me.term >= FIRST_FAULT_TERM && me.synced + MIN_TAKEN <= me.last -> kept = me.synced;
		do
		:: d_step { kept + MIN_TAKEN < me.last -> kept++ }
		:: d_step { canEndAt(_pid, kept) -> restart(_pid, kept, healthAfterPowerCut(_pid)); kept = 0 }; break
		:: d_step { !canEndAt(_pid, kept) -> kept = 0 }; break
		od
	}
#ifdef DAMAGE
	:: atomic {
		me.term >= FIRST_FAULT_TERM && me.last > 0 && mayBeDamaged ->
		do
		:: d_step { kept + 1 < me.last -> kept++ }
		:: d_step { damageCanEndAt(_pid, kept) -> restart(_pid, kept, DAMAGED); kept = 0 }; break
		:: d_step { !damageCanEndAt(_pid, kept) -> kept = 0 }; break
		od
	}
#endif
	od
}

/* One process for each ordered pair of voters. Their ids follow the voters'. */
#define FROM (_pid % VOTERS)
#define TO ((_pid + _pid / VOTERS) % VOTERS)
#define sendsAs(senderRole) (v[FROM].role == senderRole && v[FROM].term >= v[TO].term && inOrder(TO))

active [VOTERS * (VOTERS - 1)] proctype link() {
	do
	:: d_step { sendsAs(CANDIDATE) -> requestVote(FROM, TO); skip }
	:: d_step { sendsAs(LEADER) -> findCommon(FROM, TO); reply(FROM, TO); skip }
	:: d_step { sendsAs(LEADER) -> findCommon(FROM, TO); copyEntry(FROM, TO); reply(FROM, TO); skip }
#if !defined(OLD_RULE) || defined(DAMAGE)
	:: d_step { sendsAs(LEADER) && v[TO].synced < v[TO].last ->
		findCommon(FROM, TO); sync(TO); reply(FROM, TO); skip }
#endif
	od
}

active proctype observer() {
	do
	:: d_step { checkLeaders(); skip }
	od
}
