package raftnode

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

// inbox feeds the library's main loop, with peers' RPCs and with some made up
// locally. Whoever holds the turn can look at the state and act on it with no
// other RPC in between.
type inbox struct {
	n    *Node
	turn turn
	rpcs chan raft.RPC
}

// process needs the turn. It waits for the main loop, however long that takes.
func process[Response any](in *inbox, command any) (*Response, error) {
	answer := make(chan raft.RPCResponse, 1)
	select {
	case in.rpcs <- raft.RPC{Command: command, Reader: strings.NewReader(""), RespChan: answer}:
	case <-in.n.Done():
		return nil, in.n.Err()
	}
	// The main loop answers what it has taken, even when it is stopping.
	result := <-answer
	if err := errors.Join(result.Error, in.n.Err()); err != nil {
		return nil, err
	}
	return result.Response.(*Response), nil
}

// submit is process for a caller that does not hold the turn.
func submit[Response any](ctx context.Context, in *inbox, command any) (*Response, error) {
	if err := in.turn.take(ctx); err != nil {
		return nil, err
	}
	defer in.turn.release()
	return process[Response](in, command)
}

func (in *inbox) append(ctx context.Context, req *raft.AppendEntriesRequest) (*raft.AppendEntriesResponse, error) {
	// What the snapshot covers is committed, so it matches. The library would
	// refuse it for good once trimmed, as a repeated append may find it.
	if floor := in.n.store.snapshots.newest(); req.PrevLogEntry < floor.index {
		if covered := floor.index - req.PrevLogEntry; covered < uint64(len(req.Entries)) {
			req.Entries, req.PrevLogEntry, req.PrevLogTerm = req.Entries[covered:], floor.index, floor.term
		} else {
			req.Entries, req.PrevLogEntry, req.PrevLogTerm = nil, 0, 0
		}
	}
	return submit[raft.AppendEntriesResponse](ctx, in, req)
}

// follow needs the turn. It makes the library a follower of leader, which may be
// nobody, in term, and appends entries without matching them against the log.
func (in *inbox) follow(leader ID, term uint64, entries ...*raft.Log) bool {
	result, err := process[raft.AppendEntriesResponse](in, &raft.AppendEntriesRequest{RPCHeader: leader.header(), Term: term, Entries: entries})
	return err == nil && result.Success
}

// found writes the first entry. The library's own bootstrap takes two writes,
// and cannot be repeated after a crash between them.
func (in *inbox) found(founders Configuration) error {
	if err := in.turn.take(in.n.ctx); err != nil {
		return err
	}
	defer in.turn.release()
	if in.n.store.end().index > 0 {
		return ErrBootstrapped
	}
	first := &raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(founders.toRaft())}
	if !in.follow(ID{}, max(1, in.n.raft.CurrentTerm()), first) {
		return errors.Join(errors.New("the founding entry was not stored"), in.n.Err())
	}
	return nil
}

// stepDown makes the library give up term, if it is still in it.
func (in *inbox) stepDown(term uint64) {
	if in.turn.take(in.n.ctx) != nil {
		return
	}
	defer in.turn.release()
	if in.n.raft.CurrentTerm() == term {
		in.follow(ID{}, term+1)
	}
}

func (in *inbox) vote(ctx context.Context, from ID, v *peerv1.RaftVote) *response {
	if v.GetPreVote() {
		result, err := submit[raft.RequestPreVoteResponse](ctx, in, &raft.RequestPreVoteRequest{
			RPCHeader: from.header(), Term: v.GetTerm(), LastLogIndex: v.GetLastIndex(), LastLogTerm: v.GetLastTerm(),
		})
		if err != nil {
			return &response{}
		}
		return &response{Term: result.Term, Ok: result.Granted}
	}
	asked := new(time.Now())
	earlier := in.n.elector.votedAt.Swap(asked)
	defer in.n.monitor.bell.ring()
	result, err := submit[raft.RequestVoteResponse](ctx, in, &raft.RequestVoteRequest{
		RPCHeader: from.header(), Term: v.GetTerm(), LastLogIndex: v.GetLastIndex(), LastLogTerm: v.GetLastTerm(),
		LeadershipTransfer: v.GetForced(),
	})
	if err != nil {
		return &response{}
	}
	if result.Granted {
		in.n.elector.votedAt.CompareAndSwap(asked, new(time.Now()))
	} else {
		in.n.elector.votedAt.CompareAndSwap(asked, earlier)
	}
	return &response{Term: result.Term, Ok: result.Granted}
}

// install makes a received snapshot the node's state.
func (in *inbox) install(ctx context.Context, leader ID, term uint64, sink *snapshotSink) (*response, error) {
	if err := in.turn.take(ctx); err != nil {
		return nil, err
	}
	defer in.turn.release()
	n, info := in.n, sink.info
	if !in.follow(leader, term) {
		return &response{Term: n.raft.CurrentTerm()}, n.Err()
	}
	// Installing what the node already has would take its state back, and throw
	// away later entries that it has acknowledged.
	if n.store.holds(info.position) || info.index <= n.store.snapshots.newest().index {
		return &response{Term: term, Ok: true}, nil
	}
	n.store.snapshots.received.Store(sink)
	defer n.store.snapshots.received.Store(nil)
	result, err := process[raft.InstallSnapshotResponse](in, &raft.InstallSnapshotRequest{
		RPCHeader: leader.header(), SnapshotVersion: raft.SnapshotVersionMax, Term: term,
		LastLogIndex: info.index, LastLogTerm: info.term,
		Configuration: raft.EncodeConfiguration(info.configuration.toRaft()), ConfigurationIndex: info.configuration.Index,
	})
	if err != nil {
		return nil, err
	}
	if result.Success {
		// The library has emptied the log but remembers where it ended. If that
		// was at or past the snapshot, it would refuse every append and install for
		// ever. Appending the anchor corrects its memory.
		if !in.follow(leader, term, anchor(info.position)) {
			n.cancel(errors.New("the log could not be joined to a received snapshot; start the node again"))
			return nil, n.Err()
		}
		n.log.Info("snapshot installed", "index", info.index, "bytes", info.size)
	}
	return &response{Term: result.Term, Ok: result.Success}, nil
}
