package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"millrace/broker/admin"
	"millrace/broker/hold"
	"millrace/broker/metadata"
	"millrace/broker/placement"
	"millrace/replication"
	"millrace/replication/transport"
)

// status needs no quorum: it is this node's metadata, with what the nodes in reach say of themselves.
func (b *Broker) status(ctx context.Context) *admin.Status {
	return b.statusAt(ctx, b.freshState(ctx))
}

func (b *Broker) statusAt(ctx context.Context, state *metadata.State) *admin.Status {
	all, groups := allPlaced(state), []string{replication.ControllerGroup}
	for _, p := range all {
		if _, claim := b.node.Mesh().Leader(p.group()); p.Moving() || !claim.Serving {
			groups = append(groups, p.group())
		}
	}
	found := b.inspectAll(ctx, groups)
	reports := found.reports
	status := &admin.Status{
		Cluster: state.ClusterID, Version: state.Version, SeenBy: b.self.Node, PartitionCount: len(all), Partitions: []admin.Partition{},
		Controller: admin.Leadership{Leader: b.leaderNode(replication.ControllerGroup)},
		HeldTopics: len(hold.Topics(state)),
	}
	if status.Controller.Leader == replication.NoNode {
		d := b.diagnose(controllerHosts(state), reports[replication.ControllerGroup])
		status.Controller.Why, status.Controller.Awaited = d.Why, d.Awaited
	}
	status.Controller.Damaged = damagedNodes(reports[replication.ControllerGroup])
	leaders, replicas, witnesses := map[metadata.NodeID]int{}, map[metadata.NodeID]int{}, map[metadata.NodeID]int{}
	roomForThree, ownMinimum := placement.DefaultFactor(state) > 1, b.partitions.View().Config.Topic.MinInSyncReplicas
	for _, p := range all {
		s := b.partitionStatus(p, reports[p.group()])
		topicMinimum, _ := strconv.Atoi(strings.TrimSpace(p.topic.Settings["min.insync.replicas"])) // zero if it sets none
		s.MinInSync = cmp.Or(topicMinimum, found.health[s.Leader].MinInSync, ownMinimum)
		s.UnderMinInSync = s.Leader != replication.NoNode && len(s.InSync) < p.MinInSync(s.MinInSync)
		s.OneReplica = roomForThree && len(p.Replicas) == 1
		s.NoWitness = noWitness(state, p.Partition, reportOf(reports[p.group()], s.Leader), b.isPresent)
		if s.NeedsAttention() {
			status.Partitions = append(status.Partitions, s)
		}
		leaders[s.Leader]++
		for _, m := range p.Hosts() {
			replicas[m.Node]++
		}
		for _, m := range p.Witnesses() {
			witnesses[m.Node]++
		}
	}
	voters := b.controller.Replica().Report().Members.Voters
	for _, id := range state.NodeIDs() {
		n := b.nodeStatus(state.Nodes[id])
		n.Voter, n.Leaders, n.Replicas = slices.Contains(voters, state.Nodes[id].Member), leaders[id], replicas[id]
		n.Witnesses, n.Faults = witnesses[id], found.health[id].Faults
		if slices.Contains(found.silent, id) {
			n.Faults = []string{"does not answer"}
		}
		status.Nodes = append(status.Nodes, n)
	}
	status.Health = status.Assess(false)
	return status
}

func (b *Broker) nodeStatus(n metadata.Node) admin.Node {
	s := admin.Node{
		ID: n.Member.Node, Draining: n.Draining, Rack: n.Rack, Address: n.Client, PeerAddress: n.Peer,
		OldestVersion: n.Versions.Oldest, NewestVersion: n.Versions.Newest,
	}
	switch peer := b.node.Mesh().Peer(s.ID); {
	case peer.Up && peer.Member == n.Member:
		s.Up, s.Ready = true, b.isReady(s.ID)
		s.Warnings = b.node.Mesh().Modes(n.Member).Warnings()
		s.Stopping, s.DiskFull = peer.Flags&transport.Stopping != 0, peer.Flags&transport.Full != 0
		s.DiskStalled = peer.Flags&transport.Stalled != 0
	case peer.Up:
		s.Problem = "it runs with another data directory, and has yet to register that"
	case peer.Problem != nil:
		s.Problem = peer.Problem.Error()
	}
	return s
}

func (b *Broker) partitionStatus(p placed, reports []replication.Report) admin.Partition {
	s := admin.Partition{Topic: p.topic.Name, Partition: p.number, Replicas: metadata.NodesOf(p.Replicas), InSync: []metadata.NodeID{}}
	for _, r := range reports {
		if r.Suspect && !r.Member.Witness {
			s.Suspects = append(s.Suspects, r.Member.Node)
		}
	}
	s.Damaged = damagedNodes(reports)
	leader, claim := b.node.Mesh().Leader(p.group())
	if p.Moving() {
		s.Moving = progressOf(p, leader, reports)
		s.Moving.Blocked, s.Moving.Down = !claim.Serving, metadata.NodesOf(slices.DeleteFunc(p.Adding(), b.isPresent))
	}
	if !claim.Serving {
		d := b.diagnose(p.Hosts(), reports)
		s.Leader, s.Why, s.Awaited = replication.NoNode, d.Why, d.Awaited
		return s
	}
	s.Leader, s.InSync = leader, b.inSyncNodes(p.Partition, claim)
	var reasons []string
	for _, m := range p.Replicas {
		if !slices.Contains(s.InSync, m.Node) {
			why, lasting := b.whyBehind(m, reports)
			s.Awaited, reasons = append(s.Awaited, m.Node), append(reasons, fmt.Sprintf("node %d %s", m.Node, why))
			s.UnderReplicated = s.UnderReplicated || !slices.Contains(p.Adding(), m)
			if s.Moving != nil && lasting {
				s.Moving.Blocked = true
			}
		}
	}
	s.Why = strings.Join(reasons, "; ")
	return s
}

func damagedNodes(reports []replication.Report) (nodes []metadata.NodeID) {
	for _, r := range reports {
		if len(r.Damaged) > 0 {
			nodes = append(nodes, r.Member.Node)
		}
	}
	return nodes
}

// whyBehind also says whether it takes more than time to put that right.
func (b *Broker) whyBehind(m metadata.Member, reports []replication.Report) (why string, lasting bool) {
	if !b.isPresent(m) {
		return "is down", true
	}
	if trouble := reportOf(reports, m.Node).Trouble; trouble != "" {
		return "has a failed replica: " + trouble, true
	}
	if b.node.Mesh().Peer(m.Node).Flags&transport.Full != 0 {
		return "is out of disk space", true
	}
	if !b.isSound(m.Node) {
		return "has a stalled disk", true
	}
	return "is catching up", false
}

// reportOf is that of a node's replica, and not of its witness.
func reportOf(reports []replication.Report, node metadata.NodeID) replication.Report {
	i := slices.IndexFunc(reports, func(r replication.Report) bool { return r.Member.Node == node && !r.Member.Witness })
	if i >= 0 {
		return reports[i]
	}
	return replication.Report{}
}

func progressOf(p placed, leader metadata.NodeID, reports []replication.Report) *admin.Progress {
	progress := &admin.Progress{Adding: metadata.NodesOf(p.Adding()), Removing: metadata.NodesOf(p.Leaving)}
	size := reportOf(reports, leader).Bytes
	for _, node := range progress.Adding {
		progress.TotalBytes += size
		progress.CopiedBytes += min(size, reportOf(reports, node).Bytes)
	}
	return progress
}
