package server

import (
	"cmp"
	"context"
	"slices"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/leader"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// movesPerCommand keeps a rebalancing from holding up other writes.
const movesPerCommand = 1000

type adminService struct {
	pb.UnimplementedAdminServer
	node *node
}

// write commits an operator's command, unless its request was found invalid.
func (s *adminService) write(ctx context.Context, command *storepb.Command, invalid error) (membership.Result, error) {
	r, err := s.node.leading()
	if err = cmp.Or(invalid, err); err != nil {
		return membership.Result{}, err
	}
	return r.applyAsAdmin(ctx, command)
}

func (r *role) applyAsAdmin(ctx context.Context, command *storepb.Command) (membership.Result, error) {
	command.Actor = rpc.OriginOf(ctx).Actor
	result, err := leader.Apply(ctx, r.leadership, command, false)
	if err != nil {
		return membership.Result{}, err
	}
	return *result, nil
}

func (s *adminService) AddVoter(ctx context.Context, request *pb.AddVoterRequest) (*pb.AddVoterResponse, error) {
	r, err := s.node.leading()
	if err != nil {
		return nil, err
	}
	return &pb.AddVoterResponse{}, s.node.quorum.AddVoter(ctx, r.leadership, request.Id)
}

func (s *adminService) RemoveVoter(ctx context.Context, request *pb.RemoveVoterRequest) (*pb.RemoveVoterResponse, error) {
	r, err := s.node.leading()
	if err != nil {
		return nil, err
	}
	return &pb.RemoveVoterResponse{}, s.node.quorum.RemoveVoter(ctx, r.leadership, request.Id)
}

func (s *adminService) TransferLeadership(ctx context.Context, request *pb.TransferLeadershipRequest) (*pb.TransferLeadershipResponse, error) {
	r, err := s.node.leading()
	if err != nil {
		return nil, err
	}
	note := &pb.Event{Kind: pb.EventKind_EVENT_KIND_ADMIN, Reason: "an operator asked for the leadership to move"}
	if _, err := r.applyAsAdmin(ctx, &storepb.Command{Op: &storepb.Command_Note{Note: note}}); err != nil {
		return nil, err
	}
	return s.node.quorum.Transfer(ctx, r.leadership, request.Id)
}

func (s *adminService) SafeToStop(ctx context.Context, request *pb.SafeToStopRequest) (*pb.SafeToStopResponse, error) {
	r, err := s.node.leading()
	if err != nil {
		return nil, err
	}
	return s.node.quorum.SafeToStop(ctx, r.leadership, request.Id)
}

func (s *adminService) DrainMember(ctx context.Context, request *pb.DrainMemberRequest) (*pb.DrainMemberResponse, error) {
	result, err := s.write(ctx, &storepb.Command{Op: &storepb.Command_DrainMember{DrainMember: known(request)}}, membership.CheckName("id", request.Id))
	return &pb.DrainMemberResponse{Revision: result.Revision}, err
}

func (s *adminService) EvictMember(ctx context.Context, request *pb.EvictMemberRequest) (*pb.EvictMemberResponse, error) {
	r, err := s.node.leading()
	if err = cmp.Or(membership.CheckName("id", request.Id), err); err != nil {
		return nil, err
	}
	eviction := &pb.EvictMemberRequest{Id: request.Id, Epoch: request.Epoch}
	if eviction.Epoch == 0 {
		r.feed.Read(func(state *membership.State) { eviction.Epoch = state.Member(request.Id).GetEpoch() })
	}
	r.term.SetEvicted(eviction.Id, eviction.Epoch, true)
	result, err := r.applyAsAdmin(ctx, &storepb.Command{Op: &storepb.Command_Evict{Evict: eviction}})
	if err != nil && fault.From(err).NotApplied() {
		r.term.SetEvicted(eviction.Id, eviction.Epoch, false)
	}
	return &pb.EvictMemberResponse{Revision: result.Revision}, err
}

func (s *adminService) HandoverRole(ctx context.Context, request *pb.HandoverRoleRequest) (*pb.HandoverRoleResponse, error) {
	invalid := cmp.Or(membership.CheckName("role", request.Role), membership.CheckName("successor", cmp.Or(request.To, "any")))
	result, err := s.write(ctx, &storepb.Command{Op: &storepb.Command_Handover{Handover: known(request)}}, invalid)
	return &pb.HandoverRoleResponse{Revision: result.Revision, Role: result.Role}, err
}

func (s *adminService) RebalanceRoles(ctx context.Context, request *pb.RebalanceRolesRequest) (*pb.RebalanceRolesResponse, error) {
	r, err := s.node.leading()
	if err == nil {
		err = r.leadership.Confirm(ctx)
	}
	if err != nil {
		return nil, err
	}
	moves := r.feed.Freeze().PlanRebalance(request.Prefix)
	for part := range slices.Chunk(moves, movesPerCommand) {
		if _, err := r.applyAsAdmin(ctx, &storepb.Command{Op: &storepb.Command_Rebalance{Rebalance: &storepb.Rebalance{Moves: part}}}); err != nil {
			return nil, fault.UnknownOutcome.Errorf("the rebalancing was cut off, and some handovers may have begun; run it again: %v", err)
		}
	}
	return &pb.RebalanceRolesResponse{Handovers: uint32(len(moves))}, nil
}

func (s *adminService) OverwriteRoleData(ctx context.Context, request *pb.OverwriteRoleDataRequest) (*pb.OverwriteRoleDataResponse, error) {
	command := &storepb.Command{Capacity: s.node.capacity(), Op: &storepb.Command_OverwriteRoleData{OverwriteRoleData: known(request)}}
	result, err := s.write(ctx, command, membership.CheckRoleData(request.Role, request.Data))
	return &pb.OverwriteRoleDataResponse{Revision: result.Revision}, err
}

func (s *adminService) RemoveRole(ctx context.Context, request *pb.RemoveRoleRequest) (*pb.RemoveRoleResponse, error) {
	result, err := s.write(ctx, &storepb.Command{Op: &storepb.Command_RemoveRole{RemoveRole: known(request)}}, membership.CheckName("role", request.Role))
	return &pb.RemoveRoleResponse{Revision: result.Revision}, err
}
