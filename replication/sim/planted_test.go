package sim

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

var plant = flag.Bool("plant", false, "build the simulator with each planted bug, and look for it")

// plantedBug replaces some text, which must occur once, in a file of one of the cores.
type plantedBug struct {
	name            string
	breaks          Property
	file            string
	correct, broken string
}

var plantedBugs = []plantedBug{
	// Commits.
	{"a majority's memory commits", CommitRule, "tracker/commit.go", "inMemory = held.allMemory", "inMemory = held.majorityMemory"},
	{"one disk commits", CommitRule, "tracker/commit.go", "memory[majority], disk[majority]", "memory[majority], disk[len(disk)-1]"},
	{"a single voter commits from memory", CommitRule, "tracker/commit.go", "case replicas == 1 && !skipSync, ", "case "},
	{"an earlier term commits", CommitRule, "tracker/commit.go", "committed >= l.First && committed >", "committed >"},
	{"memory commits during a membership change", CommitRule, "tracker/commit.go", "held.allMemory >= membersIndex:", "membersIndex > 0:"},
	{"the leader's copy counts before its sync", CommitRule, "tracker/commit.go", "if !mustSync {", "if true {"},
	{"a commit passes for on disk", FalseOnDisk, "tracker/commit.go", "if skipSync {", "if true {"},
	{"every append is reported synced", CommitRule, "follower/follower.go", "Synced: stored.Synced >= stored.Reached", "Synced: true"},
	{"a lost entry is reported synced", CommitRule, "follower/follower.go", " && entry.Index <= synced", ""},

	// Syncs.
	{"the grace never ends", NoProgress, "tracker/commit.go", "now.Add(SyncGrace)", "now.Add(time.Minute)"},
	{"a healthy group syncs", NeedlessSync, "tracker/commit.go", "if behind || ", "if true || behind || "},
	{"WantOnDisk asks for nothing", NoProgress, "tracker/commit.go", "if l.wantedOnDisk > l.OnDisk {", "if false {"},

	// Elections.
	{"no intact voter is needed", LostCommit, "election/tally.go", " && t.intact > 0", ""},
	{"a damaged voter counts", LostCommit, "election/tally.go", "t.undamaged > t.voters/2", "t.granted > t.voters/2"},
	{"one intact voter will do before the change-over", LostCommit, "election/tally.go", "if t.durableRule {", "if true {"},
	{"one intact voter never does", NoProgress, "election/tally.go", "if t.durableRule {", "if false {"},
	{"every vote does not win", NoProgress, "election/tally.go", " || t.hasBestLog()", ""},
	{"half of the votes win", TwoLeaders, "election/tally.go", "t.undamaged > t.voters/2", "t.undamaged >= t.voters/2"},
	{"a suspect leader resumes", NoProgress, "election/candidacy.go", " && f.Integrity == raftlog.Intact &&", " &&"},
	{"a resumed leader still says that it may", LogMatching, "sim/resume.go", "r.record.ResumableTerm = 0", ""},
	{"a possible loss is not reported", SilentLoss, "election/candidacy.go", "= !c.votes.CoversCommitted()", "= false"},
	{"a probe goes before the no-op", SilentLoss, "tracker/progress.go", "if last < l.First {", "if false {"},

	// Suspicion.
	{"a power cut makes nobody suspect", FalseIntegrity, "raftlog/record.go", "case r.CacheEpoch != cacheEpoch:", "case false:"},
	{"the commit index ends suspicion", FalseIntegrity, "follower/follower.go", "request.Term, request.Last", "request.Term, request.Commit"},
	{"a snapshot drops entries unnoticed", FalseIntegrity, "follower/follower.go", "}.Before(l.Last())", "}.Index == 0"},
	{"a late append ends suspicion", FalseIntegrity, "follower/follower.go", "if s.replaced.Term == request.Term {", "if false {"},
	{"an idle follower stays suspect", NoProgress, "tracker/progress.go", "if !p.suspect {", "if true {"},
	{"a sync-only replica does not sync", FalseIntegrity, "follower/synconly.go", "return s.active || integrity", "return integrity"},
	{"a suspect becomes sync-only", FalseIntegrity, "follower/synconly.go", "return wanted && integrity == raftlog.Intact", "return wanted"},
	{"syncs end before the record says so", FalseIntegrity, "follower/synconly.go", "s.active = s.active || wanted", "s.active = wanted"},
	{"a sync-only replica is suspect", NoProgress, "raftlog/record.go", "if r.SyncOnly && ", "if false && "},

	// Witnesses.
	{"a replica goes on alone before the witness knows", CommitRule, "tracker/commit.go", "replicas >= members.Majority() ||", "true ||"},
	{"an earlier membership lets it", CommitRule, "tracker/commit.go", "held.majorityDisk) >= latest", "held.majorityDisk) >= l.First"},
	{"two replicas wait for the witness", NoProgress, "tracker/commit.go", "if !voter.Witness {", "if true {"},
	{"a witness votes for any log", LostCommit, "witness/witness.go", " && !last.Before(s.Last)", ""},
	{"a witness votes twice", TwoLeaders, "witness/witness.go", " && s.VoteFor == from", ""},
	{"a witness obeys a deposed leader", LostCommit, "witness/witness.go", "case request.Term < s.Term:", "case false:"},
	{"a late request takes a witness back", LostCommit, "witness/witness.go", "if s.Last.Before(request.Prev) {", "if true {"},
	{
		"a witness is the intact voter", LostCommit, "wire/call.go", "Vote(granted, term, raftlog.Suspect)",
		"Vote(granted, term, raftlog.Intact)",
	},
	{"a witness stands in for a replica's vote", LostCommit, "election/tally.go", "if !a.Witness {", "if true {"},
	{"one replica is elected without the witness", TwoLeaders, "election/tally.go", " && t.granted > t.voters/2", ""},
	{"a witness hears of an entry that is not stored", NoProgress, "tracker/witness.go", " || entry > l.synced", ""},
	{"a witness gets ahead of a live replica", NoProgress, "tracker/witness.go", "if p.Match < entry && ", "if false && "},
	{"a replica hears of its demotion too soon", NoProgress, "tracker/progress.go", "if members.WitnessCount() > 0 && ", "if false && "},
	{"a stuck replica is waited for", NoProgress, "tracker/witness.go", "now.Add(StuckAfter)", "now.Add(time.Minute)"},
	{"a witness counts as a copy", NoProgress, "tracker/leader.go", "if !p.Witness && meets(p) {", "if meets(p) {"},

	// Moves.
	{"a group falls back after it has arrived", FalseArrival, "membership/goal.go", " || g.mayHaveReached(members)", ""},
	{"a demotion undoes an arrival", FalseArrival, "membership/goal.go", " || g.Final.HasWitness()", ""},

	// Replication.
	{"an append need not continue the log", LogMatching, "follower/follower.go", " || l.Meta.ID(prev.Index) != prev", ""},
	{"a snapshot brings back an old membership", OldMembership, "tracker/progress.go", "return !l.Serving() && ", "return false && "},
	{"a commit is told again and again", NotIdle, "tracker/progress.go", "reached+1, min(t.Request.Commit, reached)", "reached+1, 0"},
	{"no partition changes over", NoProgress, "tracker/check.go", "case f.DurableRule && ", "case false && "},
}

// TestPlantedBugs always checks that each bug still fits its file. With -plant it has the simulator find each.
func TestPlantedBugs(t *testing.T) {
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			path, err := filepath.Abs(filepath.Join("..", bug.file))
			must(t, err)
			source, err := os.ReadFile(path)
			must(t, err)
			if n := bytes.Count(source, []byte(bug.correct)); n != 1 {
				t.Fatalf("%s has %q %d times; plant this bug in the code as it is now", bug.file, bug.correct, n)
			}
			if *plant {
				find(t, bug.breaks, path, bytes.Replace(source, []byte(bug.correct), []byte(bug.broken), 1))
			}
		})
	}
}

// find runs the simulator with other source in place of one file, and wants a violation of a property.
func find(t *testing.T, broken Property, path string, source []byte) {
	dir := t.TempDir()
	replacement, overlay := filepath.Join(dir, "replacement.go"), filepath.Join(dir, "overlay.json")
	replacements, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{path: replacement}})
	must(t, err)
	must(t, os.WriteFile(replacement, source, 0o600))
	must(t, os.WriteFile(overlay, replacements, 0o600))
	command := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-count=1", "-run", "Histories", ".",
		"-histories=100000", "-property", string(broken))
	output, _ := command.CombinedOutput() // it fails if it finds the bug, and also if it cannot be built
	found := regexp.MustCompile(`seed \d+, at \S+: ` + regexp.QuoteMeta(string(broken)) + `.*`).Find(output)
	if found == nil {
		t.Fatalf("no history has shown %q:\n%s", broken, output)
	}
	t.Logf("%s", found)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
