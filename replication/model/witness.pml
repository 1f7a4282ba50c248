/*
 * Two replicas and a witness under the durable rule, with changes of the voters. README.md gives the rule, the bounds,
 * the switches and what is left out.
 */

#ifndef TERMS
#define TERMS 2
#endif
#ifndef RECORDS
#define RECORDS 1
#endif
#ifndef CHANGES
#define CHANGES 2
#endif

#define SLOTS (TERMS + RECORDS + CHANGES + 2)

/* A set of voters has a bit for replica 0, one for replica 1, and one for the witness. */
#define WITNESS 4
#define REPLICAS 3
#define EVERYONE 7
#define bitOf(n) (1 << (n))
#define size(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1))
#define isMajority(set, of) (2 * size((set) & (of)) > size(of))

#define FOLLOWER 0
#define CANDIDATE 1
#define LEADER 2

#define INTACT 0
#define SUSPECT 1
#define DAMAGED 2

typedef Replica {
	/* Durable. */
	byte term, health, last, synced;
	bool voted;
	byte log[SLOTS];    /* the term of each entry, from index 1 */
	byte voters[SLOTS]; /* those that a meta entry names; 0 for a record */
	byte meta;          /* the index of the last meta entry */

	/* Lost with the role. */
	byte role;
	byte votes, undamagedVotes, intactVotes; /* sets */
	bool metaCommitted;
	byte inMemory, onDisk; /* what the other replica has reported */
	byte atWitness;
	byte target;           /* the index that makes the other replica intact again */
};

typedef Witness {
	byte term; /* it votes only in a later one */
	byte lastTerm, last;
};

/* What an observer knows, which no voter acts on. */
typedef Record {
	byte index, term;
	byte ackedIn;
	bool onDisk;
	byte wonWithout; /* a bit for each term whose winner lacked it before it was acknowledged */
};

Replica v[2];
Witness witness;
Record record[RECORDS];
byte written, changes;
byte termsWon; /* a bit for each */
bool anyDamage;

hidden byte r, common, needed, memory, disk, lostByLeader, wasReached;

#define max(a, b) ((a) > (b) -> (a) : (b))
#define eachRecord for (r : 0 .. RECORDS - 1)
#define other(n) (1 - (n))
#define votersOf(n) v[n].voters[v[n].meta]
#define replicasOf(n) (votersOf(n) & REPLICAS)
#define lastTerm(n) v[n].log[v[n].last]
#define reaches(n, entryTerm, at) (lastTerm(n) > (entryTerm) || lastTerm(n) == (entryTerm) && v[n].last >= (at))
#define holds(n) (record[r].index > 0 && v[n].log[record[r].index] == record[r].term)
#define established(n) (v[n].role == LEADER && lastTerm(n) == v[n].term)

/* The rule, and the switches that each break one part of it. */

#define covers(n) (isMajority(v[n].undamagedVotes, votersOf(n)) && (v[n].intactVotes & votersOf(n)) != 0)

#ifdef NO_MAJORITY
#define hasBestLog(n) ((v[n].votes & replicasOf(n)) == replicasOf(n))
#else
#define hasBestLog(n) ((v[n].votes & replicasOf(n)) == replicasOf(n) && isMajority(v[n].votes, votersOf(n)))
#endif

#ifdef ALONE_AT_ONCE
#define replicasSuffice(n) true
#else
#define replicasSuffice(n) (isMajority(REPLICAS, votersOf(n)) || v[n].metaCommitted)
#endif

#ifdef ALONE_FROM_MEMORY
#define MEMORY_COPIES 1
#else
#define MEMORY_COPIES 2
#endif

#ifdef WITNESS_INTACT
#define INTACT_WITNESS WITNESS
#else
#define INTACT_WITNESS 0
#endif

#ifdef WITNESS_IGNORES_LOG
#define witnessAccepts(n) true
#else
#define witnessAccepts(n) reaches(n, witness.lastTerm, witness.last)
#endif

#ifdef WITNESS_IGNORES_TERM
#define witnessHears(n) true
#else
#define witnessHears(n) (v[n].term >= witness.term)
#endif

/* The observer. */

inline reach(condition) {
	wasReached = condition;
	assert(!wasReached)
}

/* A winner may lack a record only if it reports a possible loss, no voter has the record, and power cuts or damage explain that. */
inline observeWin(n) {
	lostByLeader = (termsWon >> v[n].term) & 1;
	assert(!lostByLeader);
	termsWon = termsWon | bitOf(v[n].term);
	eachRecord {
		if
		:: record[r].ackedIn > 0 && record[r].ackedIn < v[n].term && !holds(n) ->
			lostByLeader = covers(n) || holds(other(n)) && (replicasOf(n) == REPLICAS || !anyDamage) ||
				record[r].onDisk && !anyDamage;
			assert(!lostByLeader);
			record[r].index = 0; record[r].ackedIn = 0; record[r].onDisk = false
		:: record[r].ackedIn == 0 && !holds(n) -> record[r].wonWithout = record[r].wonWithout | bitOf(v[n].term)
#ifdef REACH_TAKE_OVER
		:: record[r].ackedIn > 0 && holds(n) -> reach(!holds(other(n)) && v[n].votes == (bitOf(n) | WITNESS) && !record[r].onDisk)
#endif
#ifdef REACH_RETURN
		:: record[r].ackedIn > 0 && holds(n) -> reach(n == 1 && changes == 2 && v[n].voters[record[r].index - 1] == (bitOf(0) | WITNESS))
#endif
		:: else
		fi
	}
}

/* The replicas. */

inline stepDown(n) {
	v[n].role = FOLLOWER;
	v[n].votes = 0; v[n].undamagedVotes = 0; v[n].intactVotes = 0;
	v[n].metaCommitted = false;
	v[n].inMemory = 0; v[n].onDisk = 0; v[n].atWitness = 0; v[n].target = 0
}

inline hear(n, newTerm) {
	if
	:: newTerm > v[n].term -> v[n].term = newTerm; v[n].voted = false; stepDown(n)
	:: else
	fi
}

inline truncate(n, length) {
	do
	:: v[n].last > length -> v[n].log[v[n].last] = 0; v[n].voters[v[n].last] = 0; v[n].last--
	:: else -> break
	od;
	v[n].synced = (v[n].synced > length -> length : v[n].synced);
	do
	:: votersOf(n) == 0 -> v[n].meta--
	:: else -> break
	od
}

/* A meta entry is synced, after all that comes before it. */
inline store(n, entryTerm, entryVoters) {
	v[n].last++;
	v[n].log[v[n].last] = entryTerm;
	v[n].voters[v[n].last] = entryVoters;
	printf("%d stores index %d of term %d, with voters %d\n", n, v[n].last, entryTerm, v[n].voters[v[n].last]);
	if
	:: v[n].voters[v[n].last] != 0 -> v[n].meta = v[n].last; v[n].synced = v[n].last
	:: else
	fi
}

inline vote(n, candidate) {
	v[n].voted = true;
	v[candidate].votes = v[candidate].votes | bitOf(n);
	v[candidate].undamagedVotes = v[candidate].undamagedVotes | (v[n].health != DAMAGED) << n;
	v[candidate].intactVotes = v[candidate].intactVotes | (v[n].health == INTACT) << n
}

/* Sets memory and disk to the voters that have reported an index. */
inline count(n, at) {
	memory = bitOf(n) | (v[n].inMemory >= at) << other(n);
	disk = (v[n].synced >= at) << n | (v[n].onDisk >= at) << other(n) | (v[n].atWitness >= at) * WITNESS
}

/* The leader acknowledges a record as early as it may, which is the hardest case for safety. */
inline acknowledge(leader) {
	count(leader, v[leader].meta);
	v[leader].metaCommitted = established(leader) && isMajority(disk, votersOf(leader));
	eachRecord {
		needed = max(record[r].index, v[leader].meta);
		count(leader, needed);
		if
		:: established(leader) && holds(leader) ->
			disk = isMajority(disk, votersOf(leader)) || replicasSuffice(leader) && (disk & replicasOf(leader)) == replicasOf(leader);
			memory = replicasSuffice(leader) && size(memory & replicasOf(leader)) >= MEMORY_COPIES && (memory & replicasOf(leader)) == replicasOf(leader);
			if
			:: disk || memory ->
				printf("%d commits index %d, on disk: %d\n", leader, record[r].index, disk);
				lostByLeader = (record[r].wonWithout >> v[leader].term) > 1;
				assert(!lostByLeader);
#ifdef REACH_ALONE
				reach(votersOf(leader) == (bitOf(leader) | WITNESS) && record[r].index > v[leader].meta);
#endif
				record[r].ackedIn = (record[r].ackedIn == 0 -> v[leader].term : record[r].ackedIn);
				record[r].onDisk = record[r].onDisk || disk || size(replicasOf(leader)) == 1
			:: else
			fi
		:: else
		fi
	}
}

inline change(leader, member) {
	changes++;
	needed = votersOf(leader) ^ member;
	store(leader, v[leader].term, needed);
	acknowledge(leader)
}

/* An append carries the next entry that the follower lacks, or none. The follower may sync before it replies. */
inline append(leader, n, withEntry, withSync) {
	hear(n, v[leader].term);
	stepDown(n);
	common = 0;
	do
	:: common < v[leader].last && v[n].log[common + 1] == v[leader].log[common + 1] -> common++
	:: else -> break
	od;
	if
	:: withEntry && common < v[leader].last -> truncate(n, common); common++; store(n, v[leader].log[common], v[leader].voters[common])
	:: else
	fi;
	v[n].synced = (withSync -> v[n].last : v[n].synced);
	if
	:: v[n].health != INTACT && common >= v[leader].target && (v[n].health != DAMAGED || v[n].synced >= v[leader].target) ->
		v[n].health = INTACT; v[leader].target = 0
	:: else
	fi;
	v[leader].inMemory = max(v[leader].inMemory, common);
	v[leader].onDisk = max(v[leader].onDisk, (v[n].synced < common -> v[n].synced : common));
	acknowledge(leader)
}

/* A restart takes the last entry, and may be repeated. */
inline restart(n, newHealth) {
	printf("%d loses index %d, and is at best of health %d\n", n, v[n].last, newHealth);
	needed = v[n].last - 1;
	truncate(n, needed);
	stepDown(n);
	v[n].health = max(v[n].health, newHealth);
	v[other(n)].target = (v[other(n)].role == LEADER -> v[other(n)].last : 0)
}

#define me v[_pid]
#define peer v[other(_pid)]
#define mayChange (me.metaCommitted && changes < CHANGES)

active [2] proctype replica() {
	d_step { me.voters[0] = EVERYONE };
end:
	do
	/* The replicas are interchangeable, so replica 0 may as well campaign first. */
	:: d_step { me.term < TERMS && (votersOf(_pid) & bitOf(_pid)) && peer.voters[0] && (_pid == 0 || peer.term > 0) ->
		me.term++; stepDown(_pid); me.role = CANDIDATE; vote(_pid, _pid) }
	:: d_step { me.role == CANDIDATE && me.term >= peer.term && (votersOf(_pid) & bitOf(other(_pid))) ->
		hear(other(_pid), me.term);
		if
		:: !peer.voted && reaches(_pid, lastTerm(other(_pid)), peer.last) -> vote(other(_pid), _pid)
		:: else
		fi; skip }
	:: d_step { me.role == CANDIDATE && (votersOf(_pid) & WITNESS) && witnessAccepts(_pid) && me.term > witness.term ->
		witness.term = me.term;
		me.votes = me.votes | WITNESS; me.undamagedVotes = me.undamagedVotes | WITNESS;
		me.intactVotes = me.intactVotes | INTACT_WITNESS }
	:: d_step { me.role == CANDIDATE && (covers(_pid) || hasBestLog(_pid)) ->
		printf("%d wins term %d with votes %d of %d\n", _pid, me.term, me.votes, votersOf(_pid));
		observeWin(_pid); stepDown(_pid); me.role = LEADER; me.target = (peer.health == INTACT -> 0 : me.last + 1) }
	:: d_step { me.role == LEADER && !established(_pid) ->
		store(_pid, me.term, votersOf(_pid)); me.health = INTACT; peer.target = 0; acknowledge(_pid); skip }
	:: d_step { established(_pid) && written < RECORDS ->
		store(_pid, me.term, 0); record[written].index = me.last; record[written].term = me.term; written++;
		acknowledge(_pid); skip }
	:: d_step { established(_pid) && me.synced < me.last -> me.synced = me.last; acknowledge(_pid); skip }
	:: d_step { mayChange -> change(_pid, bitOf(other(_pid))); skip }
	:: d_step { mayChange -> change(_pid, WITNESS); skip }
	:: d_step { established(_pid) && me.term >= peer.term -> append(_pid, other(_pid), false, false); skip }
	:: d_step { established(_pid) && me.term >= peer.term -> append(_pid, other(_pid), true, false); skip }
	:: d_step { established(_pid) && me.term >= peer.term -> append(_pid, other(_pid), false, true); skip }
	:: d_step { established(_pid) && witnessHears(_pid) && me.atWitness < me.meta ->
		printf("the witness stores index %d of term %d\n", me.meta, me.term);
		witness.term = me.term; witness.lastTerm = me.term; witness.last = me.meta;
		me.atWitness = me.meta; acknowledge(_pid); skip }
	:: d_step { me.synced < me.last -> restart(_pid, SUSPECT); skip }
#ifdef DAMAGE
	:: d_step { me.meta < me.last && peer.health != DAMAGED -> anyDamage = true; restart(_pid, DAMAGED); skip }
#endif
	od
}
