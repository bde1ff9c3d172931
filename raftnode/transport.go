package raftnode

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

// transport is the library's way to its peers.
type transport struct{ n *Node }

var (
	_ raft.Transport = transport{}
	// Without this, the library would switch pre-vote off with only a warning.
	_ raft.WithPreVote = transport{}
)

// errNoVote replaces a failed vote's own error, in which the library would take
// certain words for a granted pre-vote. The link logs the cause.
var errNoVote = errors.New("the peer could not be asked for its vote")

func (t transport) Consumer() <-chan raft.RPC { return t.n.inbox.rpcs }

func (t transport) LocalAddr() raft.ServerAddress { return t.n.id.serverAddress() }

func (transport) EncodePeer(_ raft.ServerID, a raft.ServerAddress) []byte { return []byte(a) }

func (transport) DecodePeer(b []byte) raft.ServerAddress { return raft.ServerAddress(b) }

// SetHeartbeatHandler ignores the handler. See tracker.
func (transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline declines: a pipeline can stall for good after a rejection.
func (transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// TimeoutNow serves only the library's handover, which can wedge a node. See Leadership.Transfer.
func (transport) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errors.ErrUnsupported
}

func (t transport) replica(id raft.ServerID, term uint64) (*replica, error) {
	find := func() *replica {
		if l := t.n.spell.Load(); l != nil && l.term == term {
			return l.roster.Load().replicas[parseID(id)]
		}
		return nil
	}
	r := find()
	if r == nil {
		t.n.monitor.refresh() // The library may be ahead of the monitor.
		r = find()
	}
	if r == nil || r.ctx.Err() != nil {
		return nil, ErrNotLeader
	}
	return r, nil
}

func (t transport) AppendEntries(id raft.ServerID, _ raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	r, err := t.replica(id, req.Term)
	if err != nil {
		return err
	}
	if req.PrevLogEntry == 0 && len(req.Entries) == 0 {
		// Pings do the work of heartbeats, so the next answer to one answers this.
		*resp = raft.AppendEntriesResponse{Term: req.Term, Success: true}
		return r.await(r.contacted.next())
	}
	answer, err := r.append(req)
	*resp = raft.AppendEntriesResponse{Term: answer.GetTerm(), Success: answer.GetOk(), LastLog: answer.GetIndex(), NoRetryBackoff: answer.GetRetryAtOnce()}
	return err
}

func (t transport) InstallSnapshot(id raft.ServerID, _ raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	r, err := t.replica(id, req.Term)
	if err != nil {
		return err
	}
	answer, err := r.sendSnapshot(snapshotInfo{
		position:      position{req.LastLogIndex, req.LastLogTerm},
		configuration: fromRaft(req.ConfigurationIndex, raft.DecodeConfiguration(req.Configuration)),
		size:          req.Size,
	}, data)
	resp.Term, resp.Success = answer.GetTerm(), answer.GetOk()
	return err
}

func (t transport) vote(id raft.ServerID, v *peerv1.RaftVote) (term uint64, granted bool, err error) {
	answer, err := t.n.peers.get(parseID(id)).ask(t.n.ctx, &request{Kind: &peerv1.RaftExchangeRequest_Vote{Vote: v}})
	if !answer.GetOk() && !v.GetPreVote() {
		t.n.elector.refused(v.GetTerm())
	}
	if err != nil {
		return 0, false, errNoVote
	}
	return answer.GetTerm(), answer.GetOk(), nil
}

func (t transport) RequestVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) (err error) {
	resp.Term, resp.Granted, err = t.vote(id, &peerv1.RaftVote{Term: req.Term, LastIndex: req.LastLogIndex, LastTerm: req.LastLogTerm, Forced: req.LeadershipTransfer})
	return err
}

func (t transport) RequestPreVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) (err error) {
	resp.Term, resp.Granted, err = t.vote(id, &peerv1.RaftVote{Term: req.Term, LastIndex: req.LastLogIndex, LastTerm: req.LastLogTerm, PreVote: true})
	return err
}
