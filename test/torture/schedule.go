//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// class says where the documented guarantee allows a fault.
type class int

const (
	harmless  class = iota // takes no data, and so may come at any time
	companion              // the same, and may also join a fault of another class
	takesCopy              // takes data from some of the replicas, and so waits until the cluster is healthy
	blackout               // takes the power of every replica of some partitions, and so has rounds of its own
)

// kind is a kind of fault. Its first victim is the step's first node.
type kind struct {
	name     string
	class    class
	weight   int
	mounts   bool // needs a disk of the node's own
	alone    bool // takes no companion
	destroys bool // takes synced data from its victim, which a partition with one replica does not survive
	begin    injector
}

const membership = "membership"

var kinds = []kind{
	{name: "kill", class: companion, weight: 2, begin: (*fault).kill},
	{name: "pause", class: companion, weight: 2, begin: (*fault).pause},
	{name: "isolate", class: companion, weight: 1, begin: (*fault).isolate},
	{name: "one-way", class: companion, weight: 1, begin: (*fault).oneWay},
	{name: "bridge", class: companion, weight: 1, begin: (*fault).bridge},
	{name: "slow", class: companion, weight: 1, begin: (*fault).slow},
	{name: "starve", class: companion, weight: 1, begin: (*fault).starve},
	{name: "reassign", class: companion, weight: 2, begin: (*fault).reassign},
	{name: "restart", class: harmless, weight: 1, begin: (*fault).restart},
	{name: "late-endtxn", class: harmless, weight: 1, begin: (*fault).delayEndTxn},
	{name: "disk-full", class: harmless, weight: 1, mounts: true, begin: (*fault).fillDisk},
	{name: "hung-disk", class: harmless, weight: 1, alone: true, begin: (*fault).hangDisk},
	{name: "slow-disk", class: harmless, weight: 1, begin: (*fault).slowDisk},
	{name: "wide", class: harmless, weight: 1, begin: (*fault).wideTopic},
	{name: membership, class: takesCopy, weight: 1, begin: (*fault).removeAndRejoin},
	{name: "wipe", class: takesCopy, weight: 1, destroys: true, begin: (*fault).wipe},
	{name: "flip", class: takesCopy, weight: 1, destroys: true, begin: (*fault).flip},
	{name: "flip-state", class: takesCopy, weight: 1, destroys: true, begin: (*fault).flipState},
	{name: "truncate", class: takesCopy, weight: 1, destroys: true, begin: (*fault).truncate},
	{name: "container", class: takesCopy, weight: 1, mounts: true, begin: (*fault).killContainer},
	{name: "down-container", class: takesCopy, weight: 1, mounts: true, alone: true, begin: whileDown((*fault).killContainer)},
	{name: "power", class: takesCopy, weight: 2, mounts: true, begin: cutPower(1)},
	{name: "power-pair", class: takesCopy, weight: 2, mounts: true, begin: cutPower(2)},
	{name: "down-power", class: takesCopy, weight: 2, mounts: true, alone: true, begin: whileDown(cutPower(2))},
	{name: "last-copy", class: takesCopy, weight: 1, mounts: true, alone: true, begin: (*fault).lastCopy},
	{name: "power-majority", class: blackout, weight: 1, mounts: true, alone: true, begin: blackOut(replicaCount)},
	{name: "power-all", class: blackout, weight: 1, mounts: true, alone: true, begin: blackOut(nodeCount)},
}

func kindNames() (names []string) {
	for _, k := range kinds {
		names = append(names, k.name)
	}
	return names
}

func choose(names []string, canMount bool) (chosen []kind, err error) {
	for _, name := range names {
		switch i := slices.Index(kindNames(), name); {
		case i < 0:
			return nil, fmt.Errorf("%q is none of the faults %v", name, kindNames())
		case kinds[i].mounts && !canMount:
			say("SKIPPING %s: it needs root, to mount disks", name)
		default:
			chosen = append(chosen, kinds[i])
		}
	}
	return chosen, nil
}

// step is a fault with every choice made.
type step struct {
	kind
	nodes       []int         // all of them, shuffled
	delay, hold time.Duration // before the fault begins, and before it ends
	seed        uint64        // for the choices that depend on what the cluster holds
	during      *step         // a companion, which begins before this fault and ends before it
	isCompanion bool          // it is the companion of another step
}

func (s step) rand() *rand.Rand { return rand.New(rand.NewPCG(s.seed, 0)) }

// victims are the first node and then the last ones, since a companion takes the second.
func (s step) victims(count int) []int {
	return slices.Concat(s.nodes[:1], s.nodes[len(s.nodes)-count+1:])
}

// sparedNodes lists the nodes that keep their synced data through all of the steps.
func sparedNodes(steps []step) (spared []int32) {
	for node := 1; node <= nodeCount; node++ {
		// A change of membership wipes a node, and its rebalance may move any partition to a later victim.
		destroys := func(s step) bool { return s.destroys && s.nodes[0] == node || s.name == membership }
		if !slices.ContainsFunc(steps, destroys) {
			spared = append(spared, int32(node))
		}
	}
	return spared
}

// pairNodes lists the nodes that may hold the partitions of two replicas. While a companion has one replica away, the
// other has the only copy, so its disk must not be harmed then.
func pairNodes(steps []step) (nodes []int32) {
	destroys := func(s step) bool { return s.destroys && s.during != nil }
	if slices.ContainsFunc(steps, destroys) && slices.ContainsFunc(steps, func(s step) bool { return s.name == membership }) {
		return nil // its rebalance may move them anywhere
	}
	for node := 1; node <= nodeCount; node++ {
		if !slices.ContainsFunc(steps, func(s step) bool { return destroys(s) && s.nodes[0] == node }) {
			nodes = append(nodes, int32(node))
		}
	}
	return nodes
}

// schedule deals faults from a shuffled deck, so that even a short run meets most kinds.
type schedule struct {
	*rand.Rand
	ordinary, companions, blackouts, deck []kind
	rounds                                int
}

const ordinarySteps, blackoutSteps = 10, 2

func newSchedule(seed uint64, chosen []kind) *schedule {
	s := &schedule{Rand: rand.New(rand.NewPCG(seed, 0))}
	for _, k := range chosen {
		copies := slices.Repeat([]kind{k}, k.weight)
		switch k.class {
		case blackout:
			s.blackouts = append(s.blackouts, k)
		case companion:
			s.companions = append(s.companions, copies...)
			fallthrough
		default:
			s.ordinary = append(s.ordinary, copies...)
		}
	}
	if seed%2 == 0 {
		slices.Reverse(s.blackouts)
	}
	return s
}

// round alternates between faults inside the guarantee and one kind of blackout.
func (s *schedule) round() (steps []step) {
	s.rounds++
	if len(s.blackouts) > 0 && (s.rounds%2 == 0 || len(s.ordinary) == 0) {
		k := s.blackouts[0]
		s.blackouts = append(s.blackouts[1:], k)
		for range blackoutSteps {
			steps = append(steps, s.step(k))
		}
		return steps
	}
	for range ordinarySteps {
		if len(s.deck) == 0 {
			s.deck = slices.Clone(s.ordinary)
			s.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
		}
		steps, s.deck = append(steps, s.step(s.deck[0])), s.deck[1:]
	}
	return steps
}

func (s *schedule) step(k kind) step {
	next := step{kind: k, delay: s.between(200, 1200), hold: s.between(300, 2800), seed: s.Uint64()}
	for _, i := range s.Perm(nodeCount) {
		next.nodes = append(next.nodes, i+1)
	}
	if k.class != companion && !k.alone && len(s.companions) > 0 && s.IntN(3) > 0 {
		others := slices.Concat(next.nodes[1:], next.nodes[:1])
		with := s.companions[s.IntN(len(s.companions))]
		next.during = &step{kind: with, nodes: others, isCompanion: true, delay: s.between(0, 1500), seed: s.Uint64()}
	}
	return next
}

func (s *schedule) between(least, most int) time.Duration {
	return time.Duration(least+s.IntN(most-least)) * time.Millisecond
}
