package server

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/leader"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// partingTime is how long a relay waits for the leader to take its report of a broken connection.
const partingTime = time.Second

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

func (n *node) serveSession(stream pb.Members_SessionServer, beats *leader.Stream) error {
	relayed := false
	for {
		request, err := stream.Recv()
		if err == nil {
			if relayed = relayed || request.Relayed; request.Broken {
				beats.Break()
				return nil
			}
			var response *pb.SessionResponse
			if response, err = beats.Beat(stream.Context(), request); err == nil {
				err = stream.Send(response)
			}
		}
		if err != nil {
			if !relayed && n.broke(stream, err) {
				beats.Break()
			}
			return unless(io.EOF, err)
		}
	}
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
	for relayed := false; ; {
		request, err := stream.Recv()
		if err == nil {
			if request.Relayed && r.Observer {
				return errNotLeader // Observers do not relay for each other.
			}
			relayed, request.Relayed = relayed || request.Relayed, true
			_ = up.Send(request) // If it fails, Recv gives the cause.
			var response *pb.SessionResponse
			if response, err = up.Recv(); err != nil {
				return lost(err)
			}
			response.Leader = r.Leader
			err = stream.Send(response)
		}
		if err != nil {
			if !relayed && n.broke(stream, err) && up.Send(&pb.SessionRequest{Relayed: true, Broken: true}) == nil {
				_, _ = up.Recv() // The leader ends the stream once it has taken the report.
			}
			return unless(io.EOF, err)
		}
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
