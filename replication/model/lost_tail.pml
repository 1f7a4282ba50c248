/*
 * Raft among three voters whose logs lose their unsynced tails. README.md gives the bounds,
 * the switches and what is left out.
 */

#ifndef TERMS
#define TERMS 3
#endif
#ifndef RECORDS
#define RECORDS 2
#endif
#ifndef FIRST_CUT_TERM
#define FIRST_CUT_TERM 0
#endif

#define VOTERS 3
#define MAJORITY 2
#define SLOTS (TERMS + RECORDS + 1)

mtype = { follower, candidate, leader };

typedef Voter {
	/* Durable. */
	byte term;
	bool voted;          /* in this term; for whom is in that candidate's tally */
	bool suspect;
	byte log[SLOTS];     /* the term of each entry, from index 1; 0 where there is none */
	byte last;
	byte synced;

	/* Lost with the role. */
	mtype role = follower;
	byte votes, strong;
	byte commit;
	byte match;          /* the higher of the followers' match indexes, which with the leader is a majority */
	byte target[VOTERS]; /* the index that clears each suspect follower */
};

/* An observer's notes, which no voter acts on. */
typedef Record {
	byte index, term;
	byte ackedIn;        /* the earliest term in which it was acknowledged, or 0 */
#ifdef WITNESS
	bool cut;            /* a power cut has since taken a copy */
#endif
};

Voter v[VOTERS];
Record record[RECORDS];
byte written;
hidden byte i, common, lostRecord, witnessed;

#define me v[_pid]
#define NEXT ((_pid + 1) % VOTERS)
#define PREVIOUS ((_pid + 2) % VOTERS)
#define max(a, b) ((a) > (b) -> (a) : (b))

#define isNoop(n, at) (v[n].log[at] != v[n].log[(at) - 1])
#define lastTerm(n) v[n].log[v[n].last]
#define upToDate(a, b) (lastTerm(a) > lastTerm(b) || lastTerm(a) == lastTerm(b) && v[a].last >= v[b].last)
#define holds(n, r) (v[n].log[record[r].index] == record[r].term)
#define kept(r) (holds(0, r) || holds(1, r) || holds(2, r))

/* Voters are interchangeable, so they may as well leave term 0 in order. */
#define inTurn(n) (n == 0 || v[max(n, 1) - 1].term > 0)

#ifdef NO_RULE
#define enough(all, strong) ((all) >= MAJORITY)
#else
#define enough(all, strong) ((strong) >= MAJORITY || (all) == VOTERS)
#endif

/* Whether this voter would win if one more election, beyond TERMS, were held at once. */
#define grants(n) upToDate(_pid, n)
#define grantsStrong(n) (grants(n) && !v[n].suspect)
#define electable enough(1 + grants(NEXT) + grants(PREVIOUS), !me.suspect + grantsStrong(NEXT) + grantsStrong(PREVIOUS))

/* Both only rise in a term, so the earliest sample allowed is the least safe. */
#ifdef CLEAR_AT_COMMIT
#define sample(n) v[n].commit
#else
#define sample(n) v[n].last
#endif

inline stepDown(n) {
	v[n].role = follower;
	v[n].votes = 0;
	v[n].strong = 0;
	v[n].commit = 0;
	v[n].match = 0;
	for (i : 0 .. VOTERS - 1) { v[n].target[i] = 0 }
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
	v[n].synced = (v[n].synced > length -> length : v[n].synced);
	/* A record with no copy left cannot return, and forgetting it merges many states. */
	for (i : 0 .. RECORDS - 1) {
		if
		:: !kept(i) -> record[i].index = 0; record[i].term = 0; record[i].ackedIn = 0
		:: else
		fi
	}
}

inline store(n, entryTerm) {
	v[n].last++;
	v[n].log[v[n].last] = entryTerm;
	printf("%d stores index %d of term %d\n", n, v[n].last, entryTerm);
#if defined(NO_SYNC_OF_NOOP)
	v[n].synced = (isNoop(n, v[n].last) -> v[n].last - 1 : v[n].synced)
#elif !defined(NO_SYNC_BEFORE_NOOP)
	v[n].synced = (isNoop(n, v[n].last) -> v[n].last : v[n].synced)
#endif
}

/* A no-op is synced in a file of its own, so it goes only with a record that comes before it. */
#ifdef NO_SYNC_OF_NOOP
#define canEndAt(length) true
#else
#define canEndAt(length) (length == me.last || !isNoop(_pid, length + 1))
#endif

inline clearSuspicion(n) {
	v[n].suspect = false;
	for (i : 0 .. VOTERS - 1) { v[i].target[n] = 0 }
}

inline checkPromise() {
	for (i : 0 .. RECORDS - 1) {
		lostRecord = record[i].ackedIn > 0 && kept(i) && !holds(_pid, i) &&
			(me.role == leader && me.term > record[i].ackedIn || electable);
		assert(!lostRecord)
	}
}

inline voteOf(n) {
	v[n].voted = true;
	me.votes++;
	me.strong = me.strong + !v[n].suspect
}

inline campaign() {
	me.term++;
	stepDown(_pid);
	me.role = candidate;
	voteOf(_pid)
}

inline requestVote(n) {
	hear(n, me.term);
	if
	:: !v[n].voted && upToDate(_pid, n) -> voteOf(n)
	:: else
	fi
}

inline win() {
	printf("%d wins term %d with %d votes, %d strong\n", _pid, me.term, me.votes, me.strong);
	stepDown(_pid);
	me.role = leader;
	clearSuspicion(_pid);
	for (i : 0 .. VOTERS - 1) { me.target[i] = (v[i].suspect -> sample(_pid) : 0) };
#ifdef WITNESS
	for (i : 0 .. RECORDS - 1) {
		witnessed = record[i].cut && record[i].ackedIn > 0 && me.term > record[i].ackedIn && holds(_pid, i);
		assert(!witnessed)
	}
#endif
}

inline produce() {
	store(_pid, me.term);
	record[written].index = me.last;
	record[written].term = me.term;
	written++
}

/* Sends the given number of entries, 0 or 1, from where the two logs part. */
inline append(n, entries) {
	hear(n, me.term);
	stepDown(n);
	common = 0;
	do
	:: common < me.last && v[n].log[common + 1] == me.log[common + 1] -> common++
	:: else -> break
	od;
	if
	:: entries > 0 && common < me.last -> truncate(n, common); common++; store(n, me.log[common])
	:: else
	fi;
	/* A match commits nothing until it reaches this term's no-op. A power cut does not lower it. */
	me.match = (me.log[common] == me.term -> max(me.match, common) : me.match);
	if
	:: common >= me.target[n] -> clearSuspicion(n)
	:: else
	fi
}

inline acknowledge() {
	printf("%d commits index %d\n", _pid, me.match);
#ifdef CLEAR_AT_COMMIT
	me.commit = me.match; /* nothing else reads it, and it would multiply the states */
#endif
	for (i : 0 .. RECORDS - 1) {
		if
		:: record[i].index > 0 && holds(_pid, i) && record[i].index <= me.match &&
		   (record[i].ackedIn == 0 || record[i].ackedIn > me.term) -> record[i].ackedIn = me.term
		:: else
		fi
	}
}

inline powerCut(length) {
#ifdef WITNESS
	for (i : 0 .. RECORDS - 1) {
		record[i].cut = record[i].cut || record[i].ackedIn > 0 && holds(_pid, i) && record[i].index > length
	};
#endif
	printf("%d loses power and keeps %d of %d entries\n", _pid, length, me.last);
	truncate(_pid, length);
#ifdef SURVIVORS_STAY
	me.synced = length;
#endif
	stepDown(_pid);
	me.suspect = true;
#ifndef STALE_SAMPLE
	for (i : 0 .. VOTERS - 1) { v[i].target[_pid] = (v[i].role == leader -> sample(i) : 0) }
#endif
}

#define reaches(n) (me.term >= v[n].term && inTurn(n))
#define reigning (me.role == leader && lastTerm(_pid) == me.term)

active [VOTERS] proctype voter() {
	byte survivors;
	do
	:: d_step { checkPromise(); skip }
	:: d_step { me.term < TERMS && inTurn(_pid) -> campaign(); skip }
	:: d_step { me.role == candidate && reaches(NEXT) -> requestVote(NEXT); skip }
	:: d_step { me.role == candidate && reaches(PREVIOUS) -> requestVote(PREVIOUS); skip }
	:: d_step { me.role == candidate && enough(me.votes, me.strong) -> win(); skip }
	:: d_step { me.role == leader && !reigning -> store(_pid, me.term); skip }
	:: d_step { reigning && written < RECORDS -> produce() }
	:: d_step { me.role == leader && reaches(NEXT) -> append(NEXT, 0); skip }
	:: d_step { me.role == leader && reaches(NEXT) -> append(NEXT, 1); skip }
	:: d_step { me.role == leader && reaches(PREVIOUS) -> append(PREVIOUS, 0); skip }
	:: d_step { me.role == leader && reaches(PREVIOUS) -> append(PREVIOUS, 1); skip }
	:: d_step { me.match > me.commit -> acknowledge(); skip }
	:: atomic {
		me.term >= FIRST_CUT_TERM -> survivors = me.synced;
		do
		:: d_step { survivors < me.last -> survivors++ }
		:: d_step { canEndAt(survivors) -> powerCut(survivors); survivors = 0 }; break
		od
	}
	od
}
