package nodes

import (
	"encoding/hex"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/authz"
	"millrace/broker/cluster"
	"millrace/broker/errcode"
	"millrace/broker/metadata"
	"millrace/broker/server"
	"millrace/protocol"
	"millrace/replication"
)

// DescribeQuorum describes the controller's Raft group, as its leader sees it.
func (h *Handler) DescribeQuorum(c *server.Conn, request *kmsg.DescribeQuorumRequest, response *kmsg.DescribeQuorumResponse) {
	if err := c.Require(authz.ClusterDescribe, acl.ClusterName); err != nil {
		response.ErrorCode, response.ErrorMessage = errcode.Describe(err)
		return
	}
	response.ErrorMessage = new("") // as in Kafka
	for _, t := range request.Topics {
		topic := kmsg.DescribeQuorumResponseTopic{Topic: t.Topic}
		for _, asked := range t.Partitions {
			reply := kmsg.DescribeQuorumResponseTopicPartition{Partition: asked.Partition, ErrorMessage: new("")}
			if len(request.Topics) > 1 || len(t.Partitions) > 1 || t.Topic != cluster.MetadataTopic || asked.Partition != 0 {
				reply.ErrorCode, reply.ErrorMessage = errcode.Describe(protocol.Errorf(kerr.UnknownTopicOrPartition,
					"ask for %s-0 alone", cluster.MetadataTopic))
			} else if report, err := h.Inspector.ControllerReport(c.Context()); err != nil {
				reply.LeaderID = -1
				reply.ErrorCode, reply.ErrorMessage = errcode.Describe(protocol.Errorf(kerr.NotLeaderForPartition, "%v", err))
			} else {
				reply.LeaderID, reply.LeaderEpoch = int32(report.Member.Node), int32(report.Term)
				reply.HighWatermark = int64(report.HighWatermark)
				reply.CurrentVoters = replicaStates(report, report.Members.Voters)
				reply.Observers = replicaStates(report, report.Members.Learners)
				response.Nodes = quorumNodes(h.Cluster.State(), report.Members.Voters)
			}
			topic.Partitions = append(topic.Partitions, reply)
		}
		response.Topics = append(response.Topics, topic)
	}
}

// replicaStates gives the present time as an in-sync replica's last fetch, and none for others, since followers do not fetch.
func replicaStates(leader replication.Report, members []metadata.Member) (states []kmsg.DescribeQuorumResponseTopicPartitionReplicaState) {
	copies := append(slices.Clip(leader.Followers), replication.FollowerReport{Member: leader.Member, End: leader.End, InSync: true})
	now := time.Now().UnixMilli()
	for _, m := range members {
		state := kmsg.NewDescribeQuorumResponseTopicPartitionReplicaState()
		state.ReplicaID, state.LogEndOffset = int32(m.Node), -1
		directory, _ := hex.DecodeString(m.Directory) // as a data directory writes it
		copy(state.ReplicaDirectoryID[:], directory)
		if i := slices.IndexFunc(copies, func(c replication.FollowerReport) bool { return c.Member == m }); i >= 0 {
			state.LogEndOffset = int64(copies[i].End)
			if copies[i].InSync {
				state.LastFetchTimestamp, state.LastCaughtUpTimestamp = now, now
			}
		}
		states = append(states, state)
	}
	return states
}

func quorumNodes(state *metadata.State, voters []metadata.Member) (nodes []kmsg.DescribeQuorumResponseNode) {
	for _, m := range voters {
		node := kmsg.DescribeQuorumResponseNode{NodeID: int32(m.Node)}
		if host, portText, err := net.SplitHostPort(state.Nodes[m.Node].Peer); err == nil {
			port, _ := strconv.ParseUint(portText, 10, 16) // a node registers only well-formed addresses
			node.Listeners = []kmsg.DescribeQuorumResponseNodeListener{{Name: "CONTROLLER", Host: host, Port: uint16(port)}}
		}
		nodes = append(nodes, node)
	}
	return nodes
}
