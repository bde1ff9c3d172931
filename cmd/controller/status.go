package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/internal/output"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func init() { register(groupInspect, leaderCommand, statusCommand) }

func leaderCommand() *cobra.Command {
	return readCommand(&cobra.Command{Use: "leader", Short: "Name the leader"}, func(s *session, _ []string) error {
		leader, err := askLeader(s)
		if err != nil {
			return err
		}
		return s.show(leader, func(t *output.Table) {
			t.Row("LEADER", "ADDRESS", "TERM", "CLUSTER")
			t.Row(fmt.Sprint(leader.LeaderId), leader.Address, fmt.Sprint(leader.Term), leader.ClusterId)
		})
	})
}

func askLeader(s *session) (*pb.GetLeaderResponse, error) {
	if !s.stale {
		return s.cluster.GetLeader(s.ctx, &pb.GetLeaderRequest{})
	}
	status, err := s.cluster.GetStatus(s.ctx, &pb.GetStatusRequest{Stale: true})
	if err != nil {
		return nil, err
	}
	s.noteAge(status)
	return &pb.GetLeaderResponse{ClusterId: status.ClusterId, LeaderId: status.LeaderId, Term: status.Term, Address: status.Address}, nil
}

func statusCommand() *cobra.Command {
	return readCommand(&cobra.Command{
		Use:   "status",
		Short: "Describe the quorum and count the members",
		Long: `Describe the quorum and count the members. Only the leader knows the quorum, so --stale leaves it out.
As JSON this is the answer of GetStatus; "controller voters -o json" gives that of DescribeQuorum.`,
	}, func(s *session, _ []string) error {
		status, err := s.cluster.GetStatus(s.ctx, &pb.GetStatusRequest{Stale: s.stale})
		if err != nil {
			return err
		}
		var quorum *pb.DescribeQuorumResponse
		if !s.stale && !s.json {
			if quorum, err = s.cluster.DescribeQuorum(s.ctx, &pb.DescribeQuorumRequest{}); err != nil {
				return err
			}
		}
		if err := s.show(status, func(t *output.Table) { summaryRows(t, status, quorum) }); err != nil || s.json {
			return err
		}
		if quorum != nil {
			if err := section(func(t *output.Table) { replicaRows(t, quorum) }); err != nil {
				return err
			}
		}
		if len(status.Groups) == 0 {
			return nil
		}
		return section(func(t *output.Table) {
			t.Row("GROUP", "ALIVE", "SUSPECT", "DEAD", "LEFT")
			for _, name := range slices.Sorted(maps.Keys(status.Groups)) {
				n := status.Groups[name]
				t.Row(name, fmt.Sprint(n.Alive), fmt.Sprint(n.Suspect), fmt.Sprint(n.Dead), fmt.Sprint(n.Left))
			}
		})
	})
}

// section writes a further table, after a blank line.
func section(fill func(*output.Table)) error {
	table := output.NewTable(os.Stdout)
	table.Row()
	fill(table)
	return table.Flush()
}

func summaryRows(t *output.Table, status *pb.GetStatusResponse, quorum *pb.DescribeQuorumResponse) {
	t.Row("Cluster:", status.ClusterId)
	if status.LeaderId < 0 {
		t.Row("Leader:", "unknown")
	} else {
		t.Row("Leader:", fmt.Sprintf("node %d at %s", status.LeaderId, status.Address))
		t.Row("Term:", fmt.Sprint(status.Term))
	}
	if quorum != nil {
		t.Row("Commit index:", fmt.Sprint(quorum.CommitIndex))
		t.Row("Max follower lag:", fmt.Sprintf("%d (%s)", quorum.MaxFollowerLag, output.Span(quorum.MaxFollowerLagTime.AsDuration())))
		t.Row("Voters:", replicaIDs(quorum.Voters))
		t.Row("Observers:", replicaIDs(quorum.Observers))
		t.Row("Failures tolerated:", fmt.Sprint(quorum.FailuresTolerated))
		if quorum.PendingChange != "" {
			t.Row("Under way:", quorum.PendingChange)
		}
	}
	n := status.Members
	t.Row("Revision:", fmt.Sprint(status.Revision))
	t.Row("Members:", fmt.Sprintf("%d alive, %d suspect, %d dead, %d left", n.GetAlive(), n.GetSuspect(), n.GetDead(), n.GetLeft()))
	t.Row("Items:", fmt.Sprint(status.Items))
	t.Row("Roles:", fmt.Sprint(status.Roles))
}

func replicaIDs(replicas []*pb.Replica) string {
	var ids []string
	for _, r := range slices.SortedFunc(slices.Values(replicas), func(a, b *pb.Replica) int { return int(a.Id - b.Id) }) {
		if r.Reachable {
			ids = append(ids, fmt.Sprint(r.Id))
		} else {
			ids = append(ids, fmt.Sprintf("%d (unreachable)", r.Id))
		}
	}
	return strings.Join(ids, ", ")
}
