package raftnode

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/hashicorp/raft"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

// maxSlowCalls bounds the calls of one stream that wait for the disk or a round.
const maxSlowCalls = 64

var errMalformedCall = status.Error(codes.InvalidArgument, "malformed Raft call")

// service answers peers.
type service struct {
	peerv1.UnimplementedRaftServer
	n *Node
}

// Exchange returns when the node stops, so that it never holds up the server.
func (s *service) Exchange(stream peerv1.Raft_ExchangeServer) error {
	result := make(chan error, 1)
	s.n.spawn(func() { result <- s.serve(stream) })
	select {
	case err := <-result:
		if s.n.ctx.Err() == nil {
			return err
		}
	case <-s.n.ctx.Done():
	}
	return status.Error(codes.Unavailable, ErrClosed.Error())
}

func (s *service) serve(stream peerv1.Raft_ExchangeServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	greeting := first.GetGreeting()
	if err := s.admit(greeting); err != nil {
		return err
	}
	c := &caller{n: s.n, id: idFromWire(greeting.GetFrom()), stream: stream, slow: make(chan struct{}, maxSlowCalls)}
	p := s.n.peers.get(c.id)
	p.greet(greeting.GetAddress())
	defer p.part()
	for err == nil {
		var req *request
		if req, err = stream.Recv(); err == nil {
			err = c.handle(req)
		}
	}
	if c.pinged {
		s.n.elector.suspect(c.id)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// admit checks that the caller means this very server.
func (s *service) admit(g *peerv1.RaftGreeting) error {
	self, target := s.n.config.Dir.Identity(), idFromWire(g.GetTo())
	from := Identity{idFromWire(g.GetFrom()), g.GetClusterId(), g.GetHistoryId()}
	refuse := func(format string, args ...any) error {
		if target.Node == self.Node && s.n.config.OnRefused != nil {
			s.n.config.OnRefused(Refusal{From: from, Address: g.GetAddress(), Target: target})
		}
		return status.Errorf(codes.FailedPrecondition, format, args...)
	}
	switch {
	case !from.valid() || from.ID == self.ID || from.ClusterID == "" || g.GetAddress() == "":
		return errMalformedCall
	case target.Node != self.Node:
		return refuse("this is node %d, not node %d", self.Node, target.Node)
	case target != self.ID:
		return refuse("node %d now has directory %q, not %q", self.Node, self.Directory, target.Directory)
	case self.ClusterID == "":
		return refuse("node %d has not joined a cluster yet", self.Node)
	case from.ClusterID != self.ClusterID:
		return refuse("node %d belongs to another cluster than %q", self.Node, from.ClusterID)
	case from.HistoryID != self.HistoryID:
		return refuse("node %d has another history than %q: one side was restored or recovered", self.Node, from.HistoryID)
	}
	return nil
}

// caller is the far end of an admitted stream.
type caller struct {
	n      *Node
	id     ID
	pinged bool
	slow   chan struct{}

	sending sync.Mutex
	stream  peerv1.Raft_ExchangeServer
}

func (c *caller) handle(req *request) (err error) {
	n, ctx := c.n, c.stream.Context()
	var answer *response
	switch kind := req.GetKind().(type) {
	case *peerv1.RaftExchangeRequest_Ping:
		c.pinged = true
		answer = &response{Term: n.tracker.ping(c.id, kind.Ping)}
	case *peerv1.RaftExchangeRequest_Poll:
		answer = n.elector.answer(c.id, kind.Poll)
	case *peerv1.RaftExchangeRequest_Append:
		answer, err = c.append(ctx, kind.Append)
	case *peerv1.RaftExchangeRequest_Snapshot:
		answer, err = c.snapshot(ctx, kind.Snapshot)
	case *peerv1.RaftExchangeRequest_Vote:
		return c.later(req, func() *response { return n.inbox.vote(ctx, c.id, kind.Vote) })
	case *peerv1.RaftExchangeRequest_Campaign:
		return c.later(req, func() *response { return &response{Ok: n.elector.succeed(ctx, kind.Campaign)} })
	case *peerv1.RaftExchangeRequest_ReadIndex:
		if answer = n.answerReadAtOnce(c.id, kind.ReadIndex); answer == nil {
			return c.later(req, func() *response { return n.answerRead(ctx) })
		}
	default:
		answer = &response{} // A later release's call is declined.
	}
	if err != nil {
		return err
	}
	return c.reply(req, answer)
}

func (c *caller) reply(req *request, answer *response) error {
	if answer.Call = req.GetCall(); answer.Call == 0 {
		return nil
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	if err := c.n.Err(); err != nil {
		return err
	}
	return c.stream.Send(answer)
}

// later answers without holding up the stream, or declines if too much is waiting.
func (c *caller) later(req *request, work func() *response) error {
	select {
	case c.slow <- struct{}{}:
	default:
		return c.reply(req, &response{})
	}
	c.n.spawn(func() {
		_ = c.reply(req, work()) // A failure ends the stream.
		<-c.slow
	})
	return nil
}

// receive passes on the chunks of a body.
func (c *caller) receive(write func([]byte) error) error {
	for {
		req, err := c.stream.Recv()
		if err != nil {
			return err
		}
		chunk, ok := req.GetKind().(*peerv1.RaftExchangeRequest_Chunk)
		if !ok {
			return errMalformedCall
		}
		if len(chunk.Chunk) == 0 {
			return nil
		}
		if err := write(chunk.Chunk); err != nil {
			return err
		}
	}
}

func (c *caller) append(ctx context.Context, a *peerv1.RaftAppend) (*response, error) {
	entries := make([]*raft.Log, len(a.GetEntries()))
	end := a.GetPreviousIndex()
	for i, e := range a.GetEntries() {
		end++
		entries[i] = &raft.Log{Index: end, Term: e.GetTerm(), Type: raft.LogType(e.GetType()), Data: e.GetData()}
		if !wellFormed(entries[i]) {
			return nil, errMalformedCall
		}
	}
	if size := int(a.GetBodyBytes()); size > 0 {
		if len(entries) != 1 || entries[0].Type != raft.LogCommand || size > maxEntryBytes {
			return nil, errMalformedCall
		}
		body := bytes.NewBuffer(make([]byte, 0, size))
		err := c.receive(func(chunk []byte) error {
			if body.Write(chunk); body.Len() > size {
				return errMalformedCall
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		if entries[0].Data = body.Bytes(); body.Len() < size {
			return nil, errMalformedCall
		}
	}
	result, err := c.n.inbox.append(ctx, &raft.AppendEntriesRequest{
		RPCHeader: c.id.header(), Term: a.GetTerm(), Entries: entries,
		PrevLogEntry: a.GetPreviousIndex(), PrevLogTerm: a.GetPreviousTerm(),
		// The library would commit up to its last entry, matched or not.
		LeaderCommitIndex: min(a.GetCommitIndex(), end),
	})
	if err != nil {
		return nil, err
	}
	if result.Success {
		c.n.tracker.match(c.id, a.GetTerm(), end)
	}
	return &response{Term: result.Term, Ok: result.Success, Index: result.LastLog, RetryAtOnce: result.NoRetryBackoff}, nil
}

// snapshot stores the whole snapshot before the library hears of it, so a slow
// or frozen sender cannot keep this node from voting.
func (c *caller) snapshot(ctx context.Context, s *peerv1.RaftSnapshot) (*response, error) {
	sink, err := c.n.store.snapshots.create(snapshotFromWire(s))
	if err != nil {
		return nil, err
	}
	defer sink.Cancel() //nolint:errcheck // A leftover file is removed at the next start.
	if err := c.receive(func(chunk []byte) error { _, err := sink.Write(chunk); return err }); err != nil {
		return nil, err
	}
	answer, err := c.n.inbox.install(ctx, c.id, s.GetTerm(), sink)
	if answer.GetOk() {
		c.n.tracker.match(c.id, s.GetTerm(), s.GetLastIndex())
	}
	return answer, err
}
