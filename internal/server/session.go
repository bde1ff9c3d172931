package server

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/leader"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// partingTime is how long a relay waits for the leader to take its report of a broken connection.
	partingTime = time.Second
	// maxUnanswered is how many requests of a Session may await their round. Further ones are not read.
	maxUnanswered = 128
	// A Session is busy once maxHurried requests in a row have come within hurryTime of the last answer.
	maxHurried = 3
	hurryTime  = time.Millisecond
)

func (s *memberService) Session(stream pb.Members_SessionServer) error {
	n := s.node
	r, err := n.awaitLeader(stream.Context())
	if err != nil {
		return n.explain(err)
	}
	if r.term != nil {
		return n.explain(n.serveSession(stream, r.term.NewStream()))
	}
	return n.explain(n.relaySession(stream, r))
}

// awaitLeader returns the first role in which this node leads, or knows another node that does.
func (n *node) awaitLeader(ctx context.Context) (*role, error) {
	ctx, cancel := context.WithTimeout(ctx, n.settings.RequestTimeout)
	defer cancel()
	for {
		r := n.role.Load()
		if r.term != nil || r.Leader != nil && r.Leader.LeaderId != n.settings.NodeID {
			return r, nil
		}
		select {
		case <-r.over:
		case <-ctx.Done():
			return nil, n.noQuorum()
		}
	}
}

// broke reports whether a Session ended because its member's connection did. This node's own
// stopping says nothing about the member, and nor does a request that was refused or a connection
// that the node dropped.
func (n *node) broke(stream pb.Members_SessionServer, err error) bool {
	return !errors.Is(err, io.EOF) && stream.Context().Err() != nil && !n.stopping.Load() && !visitOf(stream.Context()).conn.Dropped()
}

// A session is the leader's end of a Session call.
type session struct {
	stream pb.Members_SessionServer
	beats  *leader.Stream
	// After a goodbye, or through a relay, the end of the connection says nothing about the members.
	excused atomic.Bool
}

func (n *node) serveSession(stream pb.Members_SessionServer, beats *leader.Stream) error {
	s := &session{stream: stream, beats: beats}
	err := s.serveInTurn()
	if err == nil {
		err = s.servePipelined()
	}
	if !s.excused.Load() && n.broke(stream, err) {
		beats.Break()
	}
	return unless(io.EOF, err)
}

// hear notes the beats of the next request. It returns io.EOF when none will follow.
func (s *session) hear() (*leader.Noted, error) {
	request, err := s.stream.Recv()
	if request.GetRelayed() || errors.Is(err, io.EOF) {
		s.excused.Store(true)
	}
	if err != nil {
		return nil, err
	}
	if request.Broken {
		s.beats.Break()
		return nil, io.EOF
	}
	return s.beats.Note(request), nil
}

func (s *session) answer(noted *leader.Noted) error {
	response, err := s.beats.Answer(s.stream.Context(), noted)
	if err != nil {
		return err
	}
	return s.stream.Send(response)
}

// serveInTurn answers each request before it reads the next, which spares most streams a second
// goroutine. It returns nil once requests come too close together for that.
func (s *session) serveInTurn() error {
	for hurried := 0; hurried < maxHurried; hurried++ {
		idleSince := time.Now()
		noted, err := s.hear()
		if time.Since(idleSince) > hurryTime {
			hurried = -1
		}
		if err == nil {
			err = s.answer(noted)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// servePipelined notes beats as they arrive, also while earlier ones await their answer.
func (s *session) servePipelined() error {
	ctx, unanswered := s.stream.Context(), make(chan *leader.Noted, maxUnanswered)
	var ended error // Set before unanswered is closed.
	// The reader ends with the stream, which is when the handler returns.
	go func() {
		defer close(unanswered)
		for ended == nil {
			var noted *leader.Noted
			if noted, ended = s.hear(); ended == nil {
				select {
				case unanswered <- noted:
				case <-ctx.Done():
					ended = ctx.Err()
				}
			}
		}
	}()
	for noted := range unanswered {
		if err := s.answer(noted); err != nil {
			return err
		}
	}
	return ended
}

// relaySession passes a Session on to the leader, for as long as that node leads.
func (n *node) relaySession(stream pb.Members_SessionServer, r *role) error {
	conn, _, err := n.upstream(r)
	if err != nil {
		return err
	}
	// The relay outlives the member's connection by a moment, to report that it broke.
	ctx, cancel := context.WithCancel(n.ctx)
	watched := make(chan struct{})
	defer func() { cancel(); <-watched }()
	go func() {
		defer close(watched)
		defer cancel()
		n.awaitRelayEnd(ctx, stream.Context(), r)
	}()
	lost := func(err error) error {
		return fault.NotLeader.Errorf("the leader cannot be reached from this node: %v", fault.From(err))
	}
	up, err := pb.NewMembersClient(conn).Session(ctx)
	if err != nil {
		return lost(err)
	}
	refusal := make(chan error, 1)
	// The sender ends with the stream, which is when this function returns.
	go func() {
		if err := n.relayRequests(ctx, stream, up, r.Observer); err != nil {
			refusal <- err
			cancel()
		}
	}()
	for {
		response, err := up.Recv()
		if errors.Is(err, io.EOF) { // The leader has taken the goodbye, or the report.
			return nil
		}
		if err != nil {
			select {
			case err = <-refusal:
				return err
			default:
				return lost(err)
			}
		}
		response.Leader = r.Leader
		_ = stream.Send(response) // If it fails, the sender finds out why.
	}
}

// relayRequests sends a Session's requests on without waiting for answers, and then how it ended.
func (n *node) relayRequests(ctx context.Context, stream pb.Members_SessionServer, up pb.Members_SessionClient, observer bool) error {
	for relayed := false; ; {
		request, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return up.CloseSend()
		case err != nil && ctx.Err() == nil && !relayed && n.broke(stream, err):
			return up.Send(&pb.SessionRequest{Relayed: true, Broken: true})
		case err != nil:
			return err
		case request.Relayed && observer:
			return errNotLeader // Observers do not relay for each other.
		}
		relayed, request.Relayed = relayed || request.Relayed, true
		_ = up.Send(request) // If it fails, Recv gives the cause.
	}
}

func (n *node) awaitRelayEnd(ctx, member context.Context, began *role) {
	gone, parted := member.Done(), (<-chan time.Time)(nil)
	for r := began; r.Leader.GetTerm() == began.Leader.Term; r = n.role.Load() {
		select {
		case <-r.over:
		case <-gone:
			gone, parted = nil, time.After(partingTime)
		case <-parted:
			return
		case <-ctx.Done():
			return
		}
	}
}
