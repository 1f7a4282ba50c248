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
	takesCopy              // takes data from some of the replicas, and so waits until the cluster is whole
	blackout               // takes the power of every replica of some partitions, and so has rounds of its own
)

// kind is a kind of fault. Its first victim is the step's first node.
type kind struct {
	name   string
	class  class
	weight int
	mounts bool // needs a disk of the node's own
	alone  bool // takes no companion
	harms  bool // takes synced data from its victim, which a partition with one replica does not survive
	begin  fault
}

const lateEnd, membership = "late-endtxn", "membership"

var kinds = []kind{
	{name: "kill", class: companion, weight: 2, begin: (*round).kill},
	{name: "pause", class: companion, weight: 2, begin: (*round).pause},
	{name: "isolate", class: companion, weight: 1, begin: (*round).isolate},
	{name: "one-way", class: companion, weight: 1, begin: (*round).oneWay},
	{name: "bridge", class: companion, weight: 1, begin: (*round).bridge},
	{name: "slow", class: companion, weight: 1, begin: (*round).slow},
	{name: "starve", class: companion, weight: 1, begin: (*round).starve},
	{name: "reassign", class: companion, weight: 2, begin: (*round).reassign},
	{name: "restart", class: harmless, weight: 1, begin: (*round).restart},
	{name: lateEnd, class: harmless, weight: 1, begin: (*round).delayEndTxn},
	{name: "disk-full", class: harmless, weight: 1, mounts: true, begin: (*round).fillDisk},
	{name: "hung-disk", class: harmless, weight: 1, alone: true, begin: (*round).hangDisk},
	{name: "slow-disk", class: harmless, weight: 1, begin: (*round).slowDisk},
	{name: "wide", class: harmless, weight: 1, begin: (*round).wideTopic},
	{name: membership, class: takesCopy, weight: 1, begin: (*round).removeAndRejoin},
	{name: "wipe", class: takesCopy, weight: 1, harms: true, begin: (*round).wipe},
	{name: "flip", class: takesCopy, weight: 1, harms: true, begin: (*round).flip},
	{name: "flip-state", class: takesCopy, weight: 1, harms: true, begin: (*round).flipState},
	{name: "truncate", class: takesCopy, weight: 1, harms: true, begin: (*round).truncate},
	{name: "container", class: takesCopy, weight: 1, mounts: true, begin: (*round).killContainer},
	{name: "down-container", class: takesCopy, weight: 1, mounts: true, alone: true, begin: whileDown((*round).killContainer)},
	{name: "power", class: takesCopy, weight: 2, mounts: true, begin: cutPower(1)},
	{name: "power-pair", class: takesCopy, weight: 2, mounts: true, begin: cutPower(2)},
	{name: "down-power", class: takesCopy, weight: 2, mounts: true, alone: true, begin: whileDown(cutPower(2))},
	{name: "last-copy", class: takesCopy, weight: 1, mounts: true, alone: true, begin: (*round).lastCopy},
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
	nodes      []int // all of them, shuffled
	lull, hold time.Duration
	dice       uint64 // seeds the choices that depend on what the cluster holds
	amid       *step  // begins before this one, and ends before it
	joins      bool   // it is the amid of another
}

func (s step) rand() *rand.Rand { return rand.New(rand.NewPCG(s.dice, 0)) }

// victims are the first node and then the last ones, since a companion takes the second.
func (s step) victims(count int) []int {
	return slices.Concat(s.nodes[:1], s.nodes[len(s.nodes)-count+1:])
}

// sparedNodes lists the nodes that keep their synced data through all of the steps.
func sparedNodes(steps []step) (spared []int32) {
	for node := 1; node <= nodeCount; node++ {
		// A change of membership wipes a node, and its rebalance may move any partition to a later victim.
		harms := func(s step) bool { return s.harms && s.nodes[0] == node || s.name == membership }
		if !slices.ContainsFunc(steps, harms) {
			spared = append(spared, int32(node))
		}
	}
	return spared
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
	if s.rounds++; len(s.blackouts) > 0 && (s.rounds%2 == 0 || len(s.ordinary) == 0) {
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
	next := step{kind: k, lull: s.between(200, 1200), hold: s.between(300, 2800), dice: s.Uint64()}
	for _, i := range s.Perm(nodeCount) {
		next.nodes = append(next.nodes, i+1)
	}
	if k.class != companion && !k.alone && len(s.companions) > 0 && s.IntN(3) > 0 {
		others := slices.Concat(next.nodes[1:], next.nodes[:1])
		next.amid = &step{kind: s.companions[s.IntN(len(s.companions))], nodes: others, joins: true, lull: s.between(0, 1500), dice: s.Uint64()}
	}
	return next
}

func (s *schedule) between(least, most int) time.Duration {
	return time.Duration(least+s.IntN(most-least)) * time.Millisecond
}
