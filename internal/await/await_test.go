package await

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A script answers each call with its next step, a message or an error, and repeats the last.
type script struct {
	pb.ClusterClient
	steps []any
	shown []string
}

func next[M any](s *script) (M, error) {
	step := s.steps[0]
	if len(s.steps) > 1 {
		s.steps = s.steps[1:]
	}
	message, _ := step.(M)
	err, _ := step.(error)
	return message, err
}

func (s *script) GetRole(context.Context, *pb.GetRoleRequest, ...grpc.CallOption) (*pb.Role, error) {
	return next[*pb.Role](s)
}

func (s *script) ListRoles(context.Context, *pb.ListRolesRequest, ...grpc.CallOption) (*pb.ListRolesResponse, error) {
	return next[*pb.ListRolesResponse](s)
}

func (s *script) DescribeQuorum(context.Context, *pb.DescribeQuorumRequest, ...grpc.CallOption) (*pb.DescribeQuorumResponse, error) {
	return next[*pb.DescribeQuorumResponse](s)
}

func play(t *testing.T, steps []any, wait func(context.Context, Waiter)) (shown []string) {
	s := &script{steps: steps}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		wait(ctx, Waiter{Cluster: s, Progress: func(line string) { s.shown = append(s.shown, line) }})
	})
	return slices.Compact(s.shown)
}

var asked = &pb.Role{Name: "job", Primary: "a", Handover: &pb.Handover{From: "a"}}

func TestHandedOver(t *testing.T) {
	for _, c := range []struct {
		to    string
		steps []any
		want  string
	}{
		{"b", []any{asked, fault.NoQuorum.Errorf("no leader"), &pb.Role{Name: "job"}, &pb.Role{Name: "job", Primary: "b"}}, "b <nil>"},
		{"b", []any{&pb.Role{Name: "job", Primary: "c"}}, "job went to c, not to b"},
		{"", []any{&pb.Role{Name: "job", Primary: "a"}}, "job stays with a"},
		{"", []any{asked}, "after 30s, a has not given up job"},
		{"", []any{&pb.Role{Name: "job", Reason: "all lag"}}, "job is vacant: all lag"},
		{"", []any{fault.NotFound.Errorf("no such role")}, "no such role"},
		{"", []any{fault.NoQuorum.Errorf("no leader")}, "no leader"},
	} {
		play(t, c.steps, func(ctx context.Context, w Waiter) {
			role, err := w.HandedOver(ctx, asked, c.to)
			if got := fmt.Sprintln(role.GetPrimary(), err); !strings.Contains(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestSettledCountsAllPages(t *testing.T) {
	drained := &pb.Role{Name: "other", Handover: &pb.Handover{ForDrain: true}}
	shown := play(t, []any{
		&pb.ListRolesResponse{Roles: []*pb.Role{asked, drained}, NextPageToken: "more"},
		&pb.ListRolesResponse{Roles: []*pb.Role{asked}},
		&pb.ListRolesResponse{Roles: []*pb.Role{drained}},
	}, func(ctx context.Context, w Waiter) {
		if err := w.Settled(ctx, ""); err != nil {
			t.Error(err)
		}
	})
	if want := []string{"Waiting: 2 handovers to go: a has not given up job"}; !slices.Equal(shown, want) {
		t.Errorf("got %q", shown)
	}
}

func TestCatchUpShowsProgress(t *testing.T) {
	joiner := &pb.Replica{Id: 4, Status: pb.ReplicaStatus_REPLICA_STATUS_CATCHING_UP, LogEnd: 30, Lag: 70}
	shown := play(t, []any{&pb.DescribeQuorumResponse{}, &pb.DescribeQuorumResponse{Observers: []*pb.Replica{joiner}}}, func(ctx context.Context, w Waiter) {
		defer w.ShowCatchUp(ctx, 4)()
		time.Sleep(time.Second)
	})
	if want := []string{"Waiting: node 4 is being added", "Waiting: node 4 is catching up, at entry 30 of 100"}; !slices.Equal(shown, want) {
		t.Errorf("got %q", shown)
	}
}
