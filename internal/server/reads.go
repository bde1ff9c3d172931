package server

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

type clusterService struct {
	pb.UnimplementedClusterServer
	node   *node
	router *router
}

// A sharedBarrier is for reads that had all arrived before the first of them began, and that one
// goroutine runs in turn. The first barrier that is passed then holds for the rest.
type sharedBarrier struct{ passed *role }

type barrierKey struct{}

func sharingBarrier(ctx context.Context) context.Context {
	return context.WithValue(ctx, barrierKey{}, new(sharedBarrier))
}

// readable returns the role whose feed a read may use now. For a stale read it also gives the age.
func (n *node) readable(ctx context.Context, stale bool) (*role, *durationpb.Duration, error) {
	r := n.role.Load()
	if stale && r.loaded {
		return r, n.age(), nil
	}
	shared, _ := ctx.Value(barrierKey{}).(*sharedBarrier)
	for {
		var err error
		switch {
		case shared != nil && shared.passed == r:
		case r.copy != nil && rpc.OriginOf(ctx).Hops == observerHops:
			return nil, nil, errNotLeader // Observers that asked each other could wait for each other.
		case r.copy != nil && r.loaded:
			err = r.copy.barrier(ctx)
		case r.copy == nil && !r.Observer && r.ClusterID != "":
			err = n.raft.ReadBarrier(ctx)
		default:
			err = errNotLeader
		}
		if err == nil {
			if shared != nil {
				shared.passed = r
			}
			return r, nil, nil
		}
		select {
		case <-r.over:
		case <-time.After(n.settings.RetryBackoff):
		case <-ctx.Done():
		}
		if r = n.role.Load(); ctx.Err() != nil || n.ctx.Err() != nil {
			if r.current {
				return nil, nil, fault.Behind.Errorf("node %d could not confirm in time that it is current; try another node", n.settings.NodeID)
			}
			return nil, nil, n.noQuorum()
		}
	}
}

// age bounds how long ago the record was current: since the node last checked, and the silence
// that it would not have noticed by then.
func (n *node) age() *durationpb.Duration {
	unnoticed := n.settings.LeaderTimeout
	if n.role.Load().copy != nil {
		unnoticed += observerSilence
	}
	return durationpb.New((time.Since(*n.currentAt.Load()) + unnoticed).Round(time.Millisecond))
}

// readState answers a quick read from the current state.
func readState[T any](ctx context.Context, n *node, stale bool, answer func(*membership.State, *durationpb.Duration) (T, error)) (response T, err error) {
	r, age, err := n.readable(ctx, stale)
	if err == nil {
		r.feed.Read(func(state *membership.State) { response, err = answer(state, age) })
	}
	return response, err
}

func (s *clusterService) GetLeader(ctx context.Context, request *pb.GetLeaderRequest) (*pb.GetLeaderResponse, error) {
	n, wait := s.node, s.node.settings.RequestTimeout
	if request.Wait != nil {
		wait = min(request.Wait.AsDuration(), maxWait)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	r := n.role.Load()
	for ; r.Leader.GetTerm() <= request.AfterTerm && ctx.Err() == nil && n.ctx.Err() == nil; r = n.role.Load() {
		select {
		case <-r.over:
		case <-ctx.Done():
		case <-n.ctx.Done():
		}
	}
	if r.Leader == nil || n.ctx.Err() != nil {
		return nil, n.noQuorum()
	}
	return &pb.GetLeaderResponse{ClusterId: r.ClusterID, LeaderId: r.Leader.LeaderId, Term: r.Leader.Term, Address: r.Leader.Address,
		Nodes: r.Nodes, NodeId: n.settings.NodeID}, nil
}

func (s *clusterService) DescribeQuorum(ctx context.Context, _ *pb.DescribeQuorumRequest) (*pb.DescribeQuorumResponse, error) {
	r, err := s.node.leading()
	if err != nil {
		return nil, err
	}
	return s.node.quorum.Describe(ctx, r.leadership)
}

func (s *clusterService) GetRevision(ctx context.Context, _ *pb.GetRevisionRequest) (*pb.GetRevisionResponse, error) {
	r, _, err := s.node.readable(ctx, false)
	if err != nil {
		return nil, err
	}
	return &pb.GetRevisionResponse{Revision: r.feed.Revision()}, nil
}

// GetStatus reads a frozen state, since there may be as many groups as members.
func (s *clusterService) GetStatus(ctx context.Context, request *pb.GetStatusRequest) (*pb.GetStatusResponse, error) {
	r, age, err := s.node.readable(ctx, request.Stale)
	if err != nil {
		return nil, err
	}
	own := r.feed.Freeze()
	state, err := own.Mirror(request.Link)
	if err != nil {
		return nil, err
	}
	r = s.node.role.Load()
	status := &pb.GetStatusResponse{ClusterId: r.ClusterID, LeaderId: -1, Revision: own.Revision(), Age: age,
		Items: uint64(state.ItemCount()), Roles: uint64(state.RoleCount()), Members: &pb.MemberCounts{}, Groups: map[string]*pb.MemberCounts{}}
	if r.Leader != nil {
		status.LeaderId, status.Term, status.Address = r.Leader.LeaderId, r.Leader.Term, r.Leader.Address
	}
	for group, counts := range state.Groups() {
		status.Groups[group] = addCounts(&pb.MemberCounts{}, counts)
		addCounts(status.Members, counts)
	}
	return status, nil
}

func addCounts(sum *pb.MemberCounts, counts membership.Counts) *pb.MemberCounts {
	sum.Alive += counts[pb.MemberState_MEMBER_STATE_ALIVE]
	sum.Suspect += counts[pb.MemberState_MEMBER_STATE_SUSPECT]
	sum.Dead += counts[pb.MemberState_MEMBER_STATE_DEAD]
	sum.Left += counts[pb.MemberState_MEMBER_STATE_LEFT]
	return sum
}

func (s *clusterService) GetMember(ctx context.Context, request *pb.GetMemberRequest) (*pb.Member, error) {
	if err := membership.CheckName("id", request.Id); err != nil {
		return nil, err
	}
	return readRecord(ctx, s.node, request, func(state *membership.State, age *durationpb.Duration) (*pb.Member, error) {
		member := state.Member(request.Id)
		if member == nil {
			return nil, membership.NoMember(request.Id)
		}
		member = state.Describe(member)
		member.Age = age
		return member, nil
	})
}

func (s *clusterService) GetRole(ctx context.Context, request *pb.GetRoleRequest) (*pb.Role, error) {
	if err := membership.CheckName("role", request.Name); err != nil {
		return nil, err
	}
	return readRecord(ctx, s.node, request, func(state *membership.State, age *durationpb.Duration) (*pb.Role, error) {
		role := state.Role(request.Name)
		if role == nil {
			return nil, membership.NoRole(request.Name)
		}
		role = membership.CopyRole(role)
		role.Age = age
		return role, nil
	})
}

func (s *clusterService) CheckToken(ctx context.Context, request *pb.CheckTokenRequest) (*pb.CheckTokenResponse, error) {
	if err := membership.CheckName("role", request.Role); err != nil {
		return nil, err
	}
	return readState(ctx, s.node, false, func(state *membership.State, _ *durationpb.Duration) (*pb.CheckTokenResponse, error) {
		role := state.Role(request.Role)
		return &pb.CheckTokenResponse{Current: request.Token != 0 && role.GetToken() == request.Token, Primary: role.GetPrimary(), Token: role.GetToken()}, nil
	})
}
