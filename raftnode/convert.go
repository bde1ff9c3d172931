package raftnode

import (
	"strconv"
	"strings"

	"github.com/hashicorp/raft"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

// To the library a server's id and address are both ID.String: it compares votes
// and leaders by address, and only the transport knows hosts and ports.

func (id ID) serverID() raft.ServerID { return raft.ServerID(id.String()) }

func (id ID) serverAddress() raft.ServerAddress { return raft.ServerAddress(id.String()) }

func parseID(s raft.ServerID) ID {
	node, directory, _ := strings.Cut(string(s), "/")
	n, _ := strconv.ParseInt(node, 10, 32) // Every id in the library came from serverID.
	return ID{int32(n), directory}
}

func (id ID) valid() bool { return id.Node >= 0 && id.Directory != "" }

// header marks an RPC as coming from id, or from nobody if id is zero.
func (id ID) header() raft.RPCHeader {
	h := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}
	if id.valid() {
		h.ID = []byte(id.String())
		h.Addr = h.ID
	}
	return h
}

func (id ID) toWire() *peerv1.RaftServerId {
	return &peerv1.RaftServerId{NodeId: id.Node, DirectoryId: id.Directory}
}

func idFromWire(s *peerv1.RaftServerId) ID { return ID{s.GetNodeId(), s.GetDirectoryId()} }

func fromRaft(index uint64, c raft.Configuration) Configuration {
	out := Configuration{Index: index}
	for _, s := range c.Servers {
		if s.Suffrage == raft.Voter {
			out.Voters = append(out.Voters, parseID(s.ID))
		} else {
			out.Learners = append(out.Learners, parseID(s.ID))
		}
	}
	return out
}

func (c Configuration) toRaft() raft.Configuration {
	var out raft.Configuration
	for _, id := range c.Voters {
		out.Servers = append(out.Servers, raft.Server{Suffrage: raft.Voter, ID: id.serverID(), Address: id.serverAddress()})
	}
	for _, id := range c.Learners {
		out.Servers = append(out.Servers, raft.Server{Suffrage: raft.Nonvoter, ID: id.serverID(), Address: id.serverAddress()})
	}
	return out
}

func (c Configuration) toWire() *peerv1.RaftConfiguration {
	return &peerv1.RaftConfiguration{Index: c.Index, Voters: each(c.Voters, ID.toWire), Learners: each(c.Learners, ID.toWire)}
}

func configurationFromWire(c *peerv1.RaftConfiguration) Configuration {
	return Configuration{c.GetIndex(), each(c.GetVoters(), idFromWire), each(c.GetLearners(), idFromWire)}
}

func each[From, To any](in []From, convert func(From) To) []To {
	var out []To
	for _, v := range in {
		out = append(out, convert(v))
	}
	return out
}

func majority(voters int) int { return voters/2 + 1 }
