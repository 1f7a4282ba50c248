package raftlib

import (
	"github.com/hashicorp/raft"

	"millrace/replication/membership"
)

func configurationOf(m membership.Membership) (c raft.Configuration) {
	for _, member := range m.Voters {
		c.Servers = append(c.Servers, serverOf(member, raft.Voter))
	}
	for _, member := range m.Learners {
		c.Servers = append(c.Servers, serverOf(member, raft.Nonvoter))
	}
	return c
}

func serverOf(m membership.Member, suffrage raft.ServerSuffrage) raft.Server {
	return raft.Server{Suffrage: suffrage, ID: raft.ServerID(m.String()), Address: raft.ServerAddress(m.String())}
}

func membershipOf(c raft.Configuration) (m membership.Membership) {
	for _, server := range c.Servers {
		if server.Suffrage == raft.Voter {
			m.Voters = append(m.Voters, memberOf(server.ID))
		} else {
			m.Learners = append(m.Learners, memberOf(server.ID))
		}
	}
	return m
}

func memberOf(id raft.ServerID) (m membership.Member) {
	if m.UnmarshalText([]byte(id)) != nil {
		return membership.Member{Node: membership.NoNode}
	}
	return m
}
