package sim

import (
	"fmt"
	"strings"

	"millrace/replication/raftlog"
)

// Counter is something that a history may reach.
type Counter int

// The counters.
const (
	Histories Counter = iota
	Events
	Elections
	ElectionsOfSuspects
	ElectionsWithPossibleLoss
	Transfers
	Resumptions
	Backlogs
	CommitsInAllMemory
	CommitsOnDisk
	CommitsInMajorityMemory
	CommitsUnreplicated
	OnDiskReports
	Syncs
	SyncRequests
	ChangeOvers
	MembershipChanges
	Demotions
	Deletions
	Truncations
	Compactions
	Installs
	Recoveries
	Kills
	ContainerKills
	PowerCuts
	Wipes
	Damages
	HungDisks
	StepDownsForDisk
	HungLeaders
	Freezes
	Upgrades
	Rollbacks
	LostMessages
	LateRequests
	RepeatedRequests
	LostBatches
	LostRecordWrites
	LossesToPowerCuts
	LossesToDamage
	Converged
	Leaderless
	HealthyCommits
	OneDownForGood
	EitherReplicaLost
	counters
)

var counterNames = [counters]string{
	Histories:                 "histories",
	Events:                    "events",
	Elections:                 "elections won",
	ElectionsOfSuspects:       "elections won by a suspect or damaged replica",
	ElectionsWithPossibleLoss: "elections won with a possible loss",
	Resumptions:               "terms led again with no election",
	Backlogs:                  "backlogs of elections",
	Transfers:                 "leadership transfers",
	CommitsInAllMemory:        "entries committed in every voter's memory",
	CommitsOnDisk:             "entries committed on a majority's disks",
	CommitsInMajorityMemory:   "entries committed in a majority's memory, before the durable rule",
	CommitsUnreplicated:       "entries committed in a single voter's memory",
	OnDiskReports:             "reports that an entry is on disk",
	Syncs:                     "syncs",
	SyncRequests:              "requests for a follower's sync",
	ChangeOvers:               "changes to the durable rule within a term",
	MembershipChanges:         "membership changes",
	Demotions:                 "voters demoted in a group with a witness",
	Deletions:                 "replicas deleted after a move",
	Truncations:               "truncations",
	Compactions:               "compactions",
	Installs:                  "snapshots installed",
	Recoveries:                "followers that became intact again",
	Kills:                     "kills",
	ContainerKills:            "killed containers",
	PowerCuts:                 "power cuts",
	Wipes:                     "wiped disks",
	Damages:                   "damaged disks",
	HungDisks:                 "hung disks",
	StepDownsForDisk:          "leaders that stepped down for their disks",
	HungLeaders:               "checks of a leader with a hung disk",
	Freezes:                   "frozen processes",
	Upgrades:                  "upgrades",
	Rollbacks:                 "rollbacks",
	LostMessages:              "lost messages",
	LateRequests:              "requests that arrived after they had failed",
	RepeatedRequests:          "repeated requests",
	LostBatches:               "unsynced batches lost",
	LostRecordWrites:          "record writes lost",
	LossesToPowerCuts:         "committed entries lost, excused: every voter lost them before a sync",
	LossesToDamage:            "committed entries lost, excused: damage took copies",
	Converged:                 "histories that ended idle, in sync and intact",
	Leaderless:                "histories that ended without a leader, excused: voters' logs were wiped or unreadable",
	HealthyCommits:            "healthy groups that committed without a sync",
	OneDownForGood:            "groups of three that went on with one down for good",
	EitherReplicaLost:         "groups of two replicas and a witness that went on without either replica",
}

func (c Counter) String() string { return counterNames[c] }

// Counts say what histories have reached, and so what it is worth that they found nothing.
type Counts [counters]int64

// Add adds another's counts.
func (c *Counts) Add(other Counts) {
	for i, n := range other {
		c[i] += n
	}
}

func (c Counts) String() string {
	var text strings.Builder
	for i, n := range c {
		fmt.Fprintf(&text, "%13d  %v\n", n, Counter(i))
	}
	return text.String()
}

func (c *Counts) elected(r *replica, won observedTerm) {
	c[Elections]++
	if r.integrity() != raftlog.Intact {
		c[ElectionsOfSuspects]++
	}
	if won.possibleLoss {
		c[ElectionsWithPossibleLoss]++
	}
}
