package server

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/leader"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A call goes from an observer to a voter to the leader at most, so it never goes round in circles.
const (
	observerHops = 1
	voterHops    = 2
)

// heldElsewhere is a handler's answer when the rest of a listing or reset is kept by another node.
// Its error is the answer if that node cannot be asked.
type heldElsewhere struct {
	nodeID   int32
	fallback func() (any, error)
}

func (heldElsewhere) Error() string { return "the next page is on another node" }

// route runs a call here, or where it belongs, until it has an answer or its time is up.
func (r *router) route(ctx context.Context, m *method, request any) (_ any, failure error) {
	defer func(began time.Time) { m.counters.Observe(time.Since(began), failure) }(time.Now())
	n, unsure := r.node, false
	var giveUp <-chan time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, n.settings.RetryBackoff) {
		role := n.role.Load()
		response, err := m.handler(ctx, request)
		if err == nil {
			return response, nil
		}
		if held, ok := errors.AsType[heldElsewhere](err); ok {
			response, err = r.fetchPage(ctx, role, m, request, held)
			return response, n.explain(err)
		}
		cause := leader.Fault(err)
		if cause.Reason == fault.NotLeader {
			if n.mustBounce(ctx, role) {
				return nil, n.explain(unsureOr(unsure, cause))
			}
			if response, err = r.forward(ctx, role, m, request); err == nil {
				return response, nil
			}
			cause = leader.Fault(err)
		}
		switch cause.Reason {
		case fault.NotLeader, fault.Unreachable:
		case fault.UnknownOutcome, fault.Timeout:
			if request = withSuccessor(request, role.Leader, n.role.Load().Leader); !rpc.Repeatable(m.name, request) {
				return nil, n.explain(cause)
			}
			unsure = unsure || rpc.Writes(m.name)
		default:
			return nil, n.explain(unsureOr(unsure && cause.Passing(), cause))
		}

		// However long a call may take once it has a leader, it waits for one only so long.
		if role.Leader != nil || giveUp == nil {
			giveUp = time.After(n.settings.RequestTimeout)
		}
		select {
		case <-role.over:
			continue
		case <-time.After(pause):
			if ctx.Err() == nil {
				continue
			}
		case <-giveUp:
		case <-ctx.Done():
		case <-n.ctx.Done():
		}
		return nil, n.explain(unsureOr(unsure, n.noQuorum()))
	}
}

// unsureOr keeps a write from being reported as not applied when an earlier attempt may have been.
func unsureOr(unsure bool, err *fault.Error) *fault.Error {
	if unsure {
		return fault.UnknownOutcome.Errorf("the write may or may not have been applied: %v", err)
	}
	return err
}

// withSuccessor turns a transfer to whoever is best into one to the voter that has taken over.
// The change of leader that a transfer brings about may well cut off its own answer.
func withSuccessor(request any, before, now *pb.LeaderHint) any {
	if transfer, ok := request.(*pb.TransferLeadershipRequest); ok && transfer.Id == nil && now != nil && now.LeaderId != before.GetLeaderId() {
		return &pb.TransferLeadershipRequest{Id: &now.LeaderId}
	}
	return request
}

// mustBounce reports whether a call that needs the leader has been forwarded as far as it may be.
func (n *node) mustBounce(ctx context.Context, r *role) bool {
	hops := rpc.OriginOf(ctx).Hops
	aboutToLead := r.Leader != nil && r.Leader.LeaderId == n.settings.NodeID
	return n.stopping.Load() || !aboutToLead && (hops >= voterHops || hops >= observerHops && r.Observer)
}

// upstream returns the way to the leader, and the hop count that calls sent that way carry.
func (n *node) upstream(r *role) (grpc.ClientConnInterface, uint32, error) {
	if r.Observer && r.copy != nil {
		return r.copy.upstream.Conn(), observerHops, nil
	}
	if r.Leader == nil || r.Leader.LeaderId == n.settings.NodeID {
		return nil, 0, errNotLeader
	}
	conn, err := n.peers.get(r.Leader.Address)
	return conn, voterHops, err
}

func (r *router) forward(ctx context.Context, role *role, m *method, request any) (any, error) {
	conn, hops, err := r.node.upstream(role)
	if err != nil {
		return nil, err
	}
	if m.patience > 0 { // Nothing else would end it, if the leader is frozen and has no successor.
		var cancel context.CancelFunc
		ctx, cancel = r.node.boundWhileWorking(ctx, m.patience)
		defer cancel()
	}
	return m.send(ctx, conn, hops, request)
}

func (m *method) send(ctx context.Context, conn grpc.ClientConnInterface, hops uint32, request any) (any, error) {
	origin, response := rpc.OriginOf(ctx), m.response.New().Interface()
	origin.Hops, origin.Vital = hops, m.vital
	return response, conn.Invoke(rpc.WithOrigin(ctx, origin), m.name, request, response)
}

func (r *router) fetchPage(ctx context.Context, role *role, m *method, request any, held heldElsewhere) (any, error) {
	for _, other := range role.Nodes {
		if other.Id != held.nodeID || other.Id == r.node.settings.NodeID || rpc.OriginOf(ctx).Hops > 0 {
			continue
		}
		if conn, err := r.node.peers.get(other.Address); err == nil {
			ctx, cancel := context.WithTimeout(ctx, r.node.settings.RequestTimeout/2)
			defer cancel()
			if response, err := m.send(ctx, conn, voterHops, request); err == nil {
				return response, nil
			}
		}
	}
	return held.fallback()
}
