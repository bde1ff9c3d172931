package quorum

import (
	"slices"

	"github.com/rollcall/rollcall/bootstrap"
	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

func convert[From, To any](list []From, f func(From) To) []To {
	var out []To
	for _, element := range list {
		out = append(out, f(element))
	}
	return out
}

func serverIDs(ids []raftnode.ID) []voters.ID {
	return convert(ids, func(id raftnode.ID) voters.ID { return voters.ID(id) })
}

func hasPeer(peers []voters.Peer, id voters.ID) bool {
	return slices.ContainsFunc(peers, func(p voters.Peer) bool { return p.ID == id })
}

func encodePeer(p voters.Peer) *peerv1.QuorumPeer {
	return &peerv1.QuorumPeer{NodeId: p.Node, DirectoryId: p.Directory, Address: p.Address}
}

func decodePeer(p *peerv1.QuorumPeer) voters.Peer {
	return voters.Peer{ID: voters.ID{Node: p.GetNodeId(), Directory: p.GetDirectoryId()}, Address: p.GetAddress()}
}

func decodeIdentity(i *peerv1.QuorumIdentity) bootstrap.Greeting {
	return bootstrap.Greeting{Peer: decodePeer(i.GetPeer()), ClusterID: i.GetClusterId(), HistoryID: i.GetHistoryId(), HistoryRank: i.GetHistoryRank()}
}

func decodeGreeting(r *peerv1.GreetResponse) bootstrap.Greeting {
	g := decodeIdentity(r.Identity)
	g.Founders = convert(r.Founders, func(p *peerv1.QuorumPeer) voters.ID { return decodePeer(p).ID })
	g.Voters = convert(r.Voters, decodePeer)
	g.HasLeader, g.List, g.Listening = r.HasLeader, r.FoundingList, r.Listening
	return g
}
