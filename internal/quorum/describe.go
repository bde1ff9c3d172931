package quorum

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/rollcall/rollcall/internal/version"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

// Describe reports on every voter and observer, once a majority has confirmed the leader.
func (m *Manager) Describe(ctx context.Context, lead *raftnode.Leadership) (*pb.DescribeQuorumResponse, error) {
	return asLeader(ctx, m, lead, func(ctx context.Context, s *steward) (*pb.DescribeQuorumResponse, error) {
		if err := lead.Confirm(ctx); err != nil {
			return nil, err
		}
		return s.describe(), nil
	})
}

func (s *steward) describe() *pb.DescribeQuorumResponse {
	state, progress, status, attendees, now := s.state(), s.lead.Progress(), s.m.node.Status(), s.attendance.list(), time.Now()
	progress[raftnode.ID(state.Leader)] = raftnode.Progress{MatchIndex: status.LastIndex, LastContact: now, LastCaughtUp: now}
	versions := map[voters.ID]string{state.Leader: version.String()}
	for _, a := range attendees {
		versions[a.ID] = a.version
	}
	replica := func(id voters.ID, role pb.ReplicaStatus) *pb.Replica {
		p := progress[raftnode.ID(id)]
		return &pb.Replica{
			Id: id.Node, DirectoryId: id.Directory, Address: s.m.book.address(id), Status: role, Version: versions[id],
			LogEnd: p.MatchIndex, Lag: behind(p.MatchIndex, status.LastIndex), Reachable: state.Health[id].Alive,
			LastFetch: timestamp(p.LastContact), LastCaughtUp: timestamp(p.LastCaughtUp),
		}
	}

	d := &pb.DescribeQuorumResponse{
		ClusterId: s.m.cfg.Dir.Identity().ClusterID, LeaderId: state.Leader.Node, Term: s.lead.Term(), CommitIndex: status.CommitIndex,
		Voters:            []*pb.Replica{replica(state.Leader, pb.ReplicaStatus_REPLICA_STATUS_LEADER)},
		FailuresTolerated: int32(state.FailuresTolerated()),
	}
	var lagTime time.Duration
	for _, id := range slices.SortedFunc(slices.Values(state.Voters), voters.ID.Compare) {
		if id == state.Leader {
			continue
		}
		follower := replica(id, pb.ReplicaStatus_REPLICA_STATUS_FOLLOWER)
		d.Voters, d.MaxFollowerLag = append(d.Voters, follower), max(d.MaxFollowerLag, follower.Lag)
		if follower.Lag > 0 {
			lagTime = max(lagTime, now.Sub(cmp.Or(progress[raftnode.ID(id)].LastCaughtUp, s.began)))
		}
	}
	d.MaxFollowerLagTime = durationpb.New(lagTime)

	for _, id := range state.Learners {
		d.Observers = append(d.Observers, replica(id, pb.ReplicaStatus_REPLICA_STATUS_CATCHING_UP))
	}
	for _, a := range attendees {
		if _, inRaft := state.Health[a.ID]; !inRaft {
			d.Observers = append(d.Observers, &pb.Replica{
				Id: a.Node, DirectoryId: a.Directory, Address: a.Address, Status: pb.ReplicaStatus_REPLICA_STATUS_OBSERVER, Version: a.version,
				LogEnd: a.revision, Lag: a.lag, Reachable: a.present(), LastFetch: timestamp(a.seenAt), LastCaughtUp: timestamp(a.caughtUpAt),
			})
		}
	}
	if intent := state.Roster.Intent; intent != nil {
		d.PendingChange = intent.String()
		if slices.Contains(state.Learners, intent.ID) {
			d.PendingChange += ": " + catchUp(progress[raftnode.ID(intent.ID)], status.LastIndex)
		}
	}
	return d
}

// catchUp says how far a learner has come.
func catchUp(p raftnode.Progress, lastIndex uint64) string {
	if p.SendingSnapshot {
		return fmt.Sprintf("sending a snapshot, %d%% of %d MiB", 100*p.SnapshotSentBytes/max(p.SnapshotBytes, 1), p.SnapshotBytes>>20)
	}
	return fmt.Sprintf("copying the log, %d of %d entries", p.MatchIndex, lastIndex)
}

func behind(position, end uint64) uint64 { return end - min(position, end) }

func timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
