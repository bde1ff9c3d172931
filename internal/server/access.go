package server

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/rollcall/rollcall/internal/auth"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// serve runs a unary call if its caller may make it. The node that a caller reaches decides that
// in full; whatever it forwards then has a node's access.
func (r *router) serve(ctx context.Context, v *visit, m *method, request any) (any, error) {
	n := r.node
	err := v.caller.May(m.needs, m.short)
	if err == nil && m.needs == auth.Member && v.caller.Level == auth.Member {
		err = n.checkScope(ctx, v.caller, request)
	}
	if err != nil {
		return nil, n.refuse(err)
	}
	if m.needs == auth.Admin {
		ctx = v.withActor(ctx)
	}
	response, err := r.route(ctx, m, request)
	if m.needs == auth.Admin && rpc.Writes(m.name) && rpc.OriginOf(ctx).Hops == 0 {
		n.audit(ctx, m.short, err)
	}
	if m.held && v.caller.Revoked() {
		return nil, auth.ErrBadToken
	}
	return response, err
}

// refuse counts a call that is turned away.
func (n *node) refuse(err error) error {
	n.metrics.CountRefusals(fault.From(err).Reason, 1)
	return err
}

// withActor names the caller as the one who acts, unless a node has named another.
func (v *visit) withActor(ctx context.Context) context.Context {
	origin := rpc.OriginOf(ctx)
	if origin.Actor != "" {
		return ctx
	}
	if origin.Actor = v.caller.Name; v.caller == auth.Trusted {
		host, _, _ := net.SplitHostPort(v.conn.RemoteAddr().String())
		origin.Actor += "@" + host
	}
	return rpc.WithOrigin(ctx, origin)
}

// audit logs an operator's call. It leaves the request out, which may hold secrets.
func (n *node) audit(ctx context.Context, method string, err error) {
	outcome := "OK"
	if err != nil {
		outcome = string(fault.From(err).Reason)
	}
	n.log.Info("admin call", "method", method, "actor", rpc.OriginOf(ctx).Actor, "from", visitOf(ctx).conn.RemoteAddr().String(), "outcome", outcome)
}

// checkSession checks each beat of a request, and that only a node speaks as a relay.
func (n *node) checkSession(ctx context.Context, caller *auth.Caller, request *pb.SessionRequest) error {
	if len(request.Beats) > rpc.MaxBeats {
		return fault.TooLarge.Errorf("the request has %d beats, and the limit is %d; split it", len(request.Beats), rpc.MaxBeats)
	}
	if request.Relayed || request.Broken {
		return caller.May(auth.Node, "relaying a Session")
	}
	if caller.Level == auth.Member {
		for _, beat := range request.Beats {
			if err := n.checkScope(ctx, caller, beat); err != nil {
				return n.refuse(err)
			}
		}
	}
	return nil
}

// checkScope refuses a member's call that acts as anyone, or stands for any role, outside its grant.
func (n *node) checkScope(ctx context.Context, caller *auth.Caller, request any) error {
	acting, ok := request.(interface{ GetId() string })
	if !ok {
		return fault.Denied.Errorf("the call names no member, so %s cannot make it", caller.Name)
	}
	id := acting.GetId()
	if !caller.HasID(id) {
		return fault.Denied.Errorf("%s may not act as %.255q; its ids must begin with one of %q", caller.Name, id, caller.IDPrefixes)
	}
	if campaign, ok := request.(*pb.CampaignRequest); ok && !caller.HasRole(campaign.Role) {
		return fault.Denied.Errorf("%s may not stand for the role %.255q; its role prefixes are %q", caller.Name, campaign.Role, caller.RolePrefixes)
	}
	if caller.AnyGroup() {
		return nil
	}
	var group string
	var err error
	known := true
	switch request := request.(type) {
	case *pb.RegisterRequest:
		// With no prefix to keep ids apart, an id stays with its group until it is forgotten.
		if group = request.Group; caller.HasGroup(group) && len(caller.IDPrefixes) == 0 {
			var holder *pb.Member
			if holder, err = n.lookUp(ctx, id, true); holder != nil {
				group = holder.Group
			}
		}
	case interface{ GetEpoch() uint64 }:
		group, known, err = n.groupOf(ctx, id, request.GetEpoch())
	}
	if err == nil && known && !caller.HasGroup(group) {
		return fault.Denied.Errorf("%s may not act as %.255q in the group %.255q; its groups are %q", caller.Name, id, group, caller.Groups)
	}
	return n.explain(err)
}

// An epochGroup is the group in which a member spends one epoch. That never changes.
type epochGroup struct {
	epoch     uint64
	id, group string
}

// epochGroups is a cache by epoch, so that a beat need not wait for the record's writer.
type epochGroups [1 << 16]atomic.Pointer[epochGroup]

// groupOf returns a member's group in an epoch. If the epoch is not its latest, the group is not
// known and does not matter: the leader refuses the call.
func (n *node) groupOf(ctx context.Context, id string, epoch uint64) (group string, known bool, err error) {
	slot := &n.groups()[epoch%uint64(len(epochGroups{}))]
	if hit := slot.Load(); hit != nil && hit.epoch == epoch && hit.id == id {
		return hit.group, true, nil
	}
	r := n.role.Load()
	member, err := n.lookUp(ctx, id, !r.loaded || r.feed.Revision() < epoch)
	if member == nil || member.Epoch != epoch {
		return "", false, err
	}
	slot.Store(&epochGroup{epoch, member.Id, member.Group})
	return member.Group, true, nil
}

// lookUp returns a member's record, or nil.
func (n *node) lookUp(ctx context.Context, id string, linearizable bool) (member *pb.Member, err error) {
	ctx, cancel := context.WithTimeout(ctx, n.settings.RequestTimeout)
	defer cancel()
	r, _, err := n.readable(ctx, !linearizable)
	if err == nil {
		r.feed.Read(func(state *membership.State) { member = state.Member(id) })
	}
	return member, err
}
