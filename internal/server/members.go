package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/leader"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

type memberService struct {
	pb.UnimplementedMembersServer
	node *node
}

func (n *node) capacity() *storepb.Capacity {
	return &storepb.Capacity{Members: n.settings.MaxMembers, Items: n.settings.MaxItems, Bytes: n.settings.MaxStateBytes}
}

// known drops the fields that this release does not know from a request that goes into the log. A
// later release would act on them when it replays the entry, and diverge.
func known[M proto.Message](request M) M {
	request.ProtoReflect().SetUnknown(nil)
	return request
}

func (s *memberService) Register(ctx context.Context, request *pb.RegisterRequest) (*pb.RegisterResponse, error) {
	timeout, interval, err := s.times(request)
	if err = cmp.Or(membership.CheckRegistration(request), membership.CheckIncarnation(request.Incarnation), err); err != nil {
		return nil, err
	}
	r, err := s.node.leading()
	if err != nil {
		return nil, err
	}
	registration := &storepb.Registration{IntervalNamed: interval > 0, Request: &pb.RegisterRequest{
		Id: request.Id, Address: request.Address, Group: request.Group, Labels: request.Labels, NotReady: request.NotReady,
		SessionTimeout:    durationpb.New(timeout),
		HeartbeatInterval: durationpb.New(cmp.Or(interval, r.term.Interval(timeout, request.Streaming))),
	}}
	secret := membership.SecretOf(request.Incarnation)
	command := &storepb.Command{Secret: secret[:], Capacity: s.node.capacity(), Op: &storepb.Command_Register{Register: registration}}
	result, err := leader.Apply(ctx, r.leadership, command, false)
	if err != nil {
		return nil, err
	}
	member := result.Member
	if interval, err = r.term.Registered(ctx, member, secret); errors.Is(err, fault.Evicted) {
		return nil, err
	} else if err != nil {
		// The epoch was ending, or the term was. The router tries again.
		return nil, fault.UnknownOutcome.Errorf("the registration was stored but not acknowledged: %v", err)
	}
	return &pb.RegisterResponse{Epoch: member.Epoch, SessionTimeout: member.SessionTimeout,
		HeartbeatInterval: durationpb.New(interval), ItemsDormant: member.ItemsDormant}, nil
}

// times returns a registration's session timeout, and the interval that it names or zero.
func (s *memberService) times(request *pb.RegisterRequest) (timeout, interval time.Duration, err error) {
	settings := s.node.settings
	timeout, interval = cmp.Or(request.SessionTimeout.AsDuration(), settings.SessionTimeout), request.HeartbeatInterval.AsDuration()
	if timeout < membership.MinSessionTimeout || timeout > settings.MaxSessionTimeout {
		err = fault.Invalid.Errorf("the session timeout is %v; it must be from %v to %v (--max-session-timeout)", timeout, membership.MinSessionTimeout, settings.MaxSessionTimeout)
	} else if interval != 0 && interval < membership.MinHeartbeatInterval {
		err = fault.Invalid.Errorf("the heartbeat interval is %v; it must be at least %v", interval, membership.MinHeartbeatInterval)
	}
	return timeout, min(interval, timeout/4), err
}

func (s *memberService) Heartbeat(ctx context.Context, request *pb.HeartbeatRequest) (*pb.HeartbeatResponse, error) {
	if err := membership.CheckName("id", request.Id); err != nil {
		return nil, err
	}
	term := s.node.role.Load().term // A leader that is out of touch still notes the beat.
	if term == nil {
		return nil, errNotLeader
	}
	interval, err := term.Heartbeat(ctx, request)
	return &pb.HeartbeatResponse{HeartbeatInterval: durationpb.New(interval)}, err
}

type memberRequest interface {
	proto.Message
	membership.MemberWrite
}

// write commits the command, which holds the request, in the member's name. Incarnation points
// into the request: it is left out of the log, and put back in case the call is forwarded.
func (s *memberService) write(ctx context.Context, request memberRequest, incarnation *string, command *storepb.Command, invalid error) (membership.Result, error) {
	if err := cmp.Or(membership.CheckName("id", request.GetId()), membership.CheckIncarnation(*incarnation), invalid); err != nil {
		return membership.Result{}, err
	}
	r, err := s.node.leading()
	if err != nil {
		return membership.Result{}, err
	}
	plain, secret := *incarnation, membership.SecretOf(*incarnation)
	*incarnation, command.Secret = "", secret[:]
	defer func() { *incarnation = plain }()
	known(request)
	result, err := leader.Apply(ctx, r.leadership, command, false)
	if err != nil {
		return membership.Result{}, err
	}
	return *result, nil
}

// lastPositions returns the positions that a member gives with its goodbye, or else last reported.
func (s *memberService) lastPositions(id string, given map[string]int64) map[string]int64 {
	if r, err := s.node.leading(); err == nil && len(given) == 0 {
		return r.term.Positions(id)
	}
	return given
}

func (s *memberService) Announce(ctx context.Context, request *pb.AnnounceRequest) (*pb.AnnounceResponse, error) {
	for _, it := range request.Put {
		if it.GetMemberId() != "" || len(it.ProtoReflect().GetUnknown()) > 0 {
			known(it).MemberId = ""
		}
	}
	command := &storepb.Command{Capacity: s.node.capacity(), Op: &storepb.Command_Announce{Announce: request}}
	result, err := s.write(ctx, request, &request.Incarnation, command, membership.CheckAnnouncement(request))
	return &pb.AnnounceResponse{Revision: result.Revision, Restored: result.Restored}, err
}

func (s *memberService) Campaign(ctx context.Context, request *pb.CampaignRequest) (*pb.CampaignResponse, error) {
	command := &storepb.Command{Capacity: s.node.capacity(), Op: &storepb.Command_Campaign{Campaign: request}}
	result, err := s.write(ctx, request, &request.Incarnation, command, membership.CheckCampaign(request))
	return &pb.CampaignResponse{Revision: result.Revision, Token: result.Token}, err
}

func (s *memberService) Resign(ctx context.Context, request *pb.ResignRequest) (*pb.ResignResponse, error) {
	command := &storepb.Command{Positions: s.lastPositions(request.Id, request.Positions), Op: &storepb.Command_Resign{Resign: request}}
	result, err := s.write(ctx, request, &request.Incarnation, command, cmp.Or(membership.CheckName("role", request.Role), membership.CheckPositions(request.Positions)))
	return &pb.ResignResponse{Revision: result.Revision}, err
}

func (s *memberService) SetRoleData(ctx context.Context, request *pb.SetRoleDataRequest) (*pb.SetRoleDataResponse, error) {
	command := &storepb.Command{Capacity: s.node.capacity(), Op: &storepb.Command_SetRoleData{SetRoleData: request}}
	result, err := s.write(ctx, request, &request.Incarnation, command, membership.CheckRoleData(request.Role, request.Data))
	return &pb.SetRoleDataResponse{Revision: result.Revision}, err
}

func (s *memberService) SetReady(ctx context.Context, request *pb.SetReadyRequest) (*pb.SetReadyResponse, error) {
	result, err := s.write(ctx, request, &request.Incarnation, &storepb.Command{Op: &storepb.Command_SetReady{SetReady: request}}, nil)
	return &pb.SetReadyResponse{Revision: result.Revision}, err
}

func (s *memberService) Drain(ctx context.Context, request *pb.DrainRequest) (*pb.DrainResponse, error) {
	result, err := s.write(ctx, request, &request.Incarnation, &storepb.Command{Op: &storepb.Command_Drain{Drain: request}}, nil)
	return &pb.DrainResponse{Revision: result.Revision}, err
}

func (s *memberService) Leave(ctx context.Context, request *pb.LeaveRequest) (*pb.LeaveResponse, error) {
	command := &storepb.Command{Positions: s.lastPositions(request.Id, request.Positions), Op: &storepb.Command_Leave{Leave: request}}
	result, err := s.write(ctx, request, &request.Incarnation, command, membership.CheckPositions(request.Positions))
	return &pb.LeaveResponse{Revision: result.Revision}, err
}
