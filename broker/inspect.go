package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/admin"
	"millrace/broker/metadata"
	"millrace/protocol"
	"millrace/replication"
	"millrace/replication/transport"
)

const (
	// inspectTimeout is how long a node that is up may take to describe its replicas.
	inspectTimeout = 3 * time.Second
	// inspectTimePerGroup is added to that, since 100,000 reports take seconds to encode and decode.
	inspectTimePerGroup = 100 * time.Microsecond
	// freshenTimeout bounds the wait for metadata that a request can do without.
	freshenTimeout = time.Second
)

// partitionID names a partition between nodes.
type partitionID struct {
	Topic  metadata.TopicID `json:"topic"`
	Number int32            `json:"number"`
}

// inspection asks a node about its replicas and witnesses of some groups, and about any replica that is suspect,
// damaged, has failed, or leads a group whose witness is of no help.
type inspection struct {
	Groups []string `json:"groups"`
}

func (b *Broker) inspect(asked inspection) []replication.Report {
	wanted := make(map[string]bool, len(asked.Groups))
	for _, group := range asked.Groups {
		wanted[group] = true
	}
	reports := slices.DeleteFunc(b.node.Reports(), func(r replication.Report) bool {
		return !wanted[r.Group] && !r.Suspect && r.Trouble == "" && len(r.Damaged) == 0 && !witnessAils(r)
	})
	for _, r := range b.node.WitnessReports() {
		if wanted[r.Group] {
			reports = append(reports, r)
		}
	}
	for t := range b.partitions.View().Topics() {
		for _, p := range t.Local {
			if p.Err != nil {
				reports = append(reports, replication.Report{Group: p.Group, Member: b.self, Trouble: p.Err.Error()})
			}
		}
	}
	return reports
}

// gather inspects every node that is up. With what it has, by group, it says if one did not answer.
func (b *Broker) gather(ctx context.Context, groups []string) (map[string][]replication.Report, error) {
	found := b.inspectAll(ctx, groups)
	if len(found.silent) > 0 {
		return found.reports, fmt.Errorf("node %d is up and did not describe its replicas; try again", found.silent[0])
	}
	return found.reports, nil
}

// inspected is what the nodes that are up have said.
type inspected struct {
	reports map[string][]replication.Report // by group
	health  map[metadata.NodeID]nodeHealth
	silent  []metadata.NodeID
}

func (b *Broker) inspectAll(ctx context.Context, groups []string) inspected {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout+time.Duration(len(groups))*inspectTimePerGroup)
	defer cancel()
	nodes := append(slices.Collect(maps.Keys(b.node.Mesh().Peers())), b.self.Node)
	nodes = slices.DeleteFunc(nodes, func(id metadata.NodeID) bool { return !b.isUp(id) })
	slices.Sort(nodes)
	replies, failures := make([]peerReply, len(nodes)), make([]error, len(nodes))
	var all sync.WaitGroup
	for i, node := range nodes {
		all.Go(func() { replies[i], failures[i] = b.askPeer(ctx, node, peerRequest{Inspect: &inspection{groups}}) })
	}
	all.Wait()
	found := inspected{reports: map[string][]replication.Report{}, health: map[metadata.NodeID]nodeHealth{}}
	for i, reply := range replies {
		if failures[i] != nil {
			found.silent = append(found.silent, nodes[i])
		}
		if reply.Health != nil {
			found.health[nodes[i]] = *reply.Health
		}
		for _, r := range reply.Reports {
			found.reports[r.Group] = append(found.reports[r.Group], r)
		}
	}
	return found
}

var errNoController = errors.New("the controller has no leader; 'millrace cluster status' says why")

// controllerReport is that of the controller's leader.
func (b *Broker) controllerReport(ctx context.Context) (replication.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	if leader := b.leaderNode(replication.ControllerGroup); leader != replication.NoNode {
		reply, _ := b.askPeer(ctx, leader, peerRequest{Inspect: &inspection{[]string{replication.ControllerGroup}}}) // it has just gone
		for _, r := range reply.Reports {
			if r.Group == replication.ControllerGroup && r.Leads {
				return r, nil
			}
		}
	}
	return replication.Report{}, errNoController
}

// leaderNode is the node that serves a group, or NoNode.
func (b *Broker) leaderNode(group string) metadata.NodeID {
	if leader, claim := b.node.Mesh().Leader(group); claim.Serving {
		return leader
	}
	return replication.NoNode
}

// freshState is catchUp for a request that must work without the controller too.
func (b *Broker) freshState(ctx context.Context) *metadata.State {
	if b.leaderNode(replication.ControllerGroup) != replication.NoNode {
		ctx, cancel := context.WithTimeout(ctx, freshenTimeout)
		defer cancel()
		b.catchUp(ctx)
	}
	return b.controller.State()
}

// isPresent is false for a node that has come back with another data directory.
func (b *Broker) isPresent(m metadata.Member) bool { return b.partitions.Present(m) }

// canTake reports whether a node can be given a replica now.
func (b *Broker) canTake(node metadata.NodeID) bool {
	peer := b.node.Mesh().Peer(node)
	return peer.Up && peer.Flags&(transport.Full|transport.Stopping|transport.Stalled) == 0
}

func (b *Broker) diagnose(hosts []metadata.Member, reports []replication.Report) admin.Diagnosis {
	return admin.Evidence{Hosts: hosts, Reports: reports, Up: b.isPresent}.Diagnose()
}

// placed is a partition with its names.
type placed struct {
	metadata.Partition
	topic  *metadata.Topic
	number int32
}

func (p placed) group() string { return p.topic.Group(p.number) }

// allPlaced lists every partition, in order.
func allPlaced(state *metadata.State) []placed {
	all := make([]placed, 0, state.PartitionCount())
	for _, name := range slices.Sorted(maps.Keys(state.Topics)) {
		for i, p := range state.Topics[name].Partitions {
			all = append(all, placed{p, state.Topics[name], int32(i)})
		}
	}
	return all
}

func findPlaced(state *metadata.State, topic string, number int32) (placed, error) {
	t := state.Topics[topic]
	if t == nil {
		return placed{}, unknownTopic(topic)
	}
	if number < 0 || int(number) >= len(t.Partitions) {
		return placed{}, protocol.Errorf(kerr.UnknownTopicOrPartition, "topic %q has no partition %d", topic, number)
	}
	return placed{t.Partitions[number], t, number}, nil
}

func controllerHosts(state *metadata.State) []metadata.Member {
	members := state.Controllers()
	return slices.Concat(members.Voters, members.Learners)
}
