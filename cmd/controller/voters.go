package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/internal/await"
	"github.com/rollcall/rollcall/internal/output"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// voterChangeWait leaves a new voter time to copy a large state.
const voterChangeWait = 10 * time.Minute

func init() { register(groupManage, votersCommand) }

func votersCommand() *cobra.Command {
	cmd := clientCommand(&cobra.Command{Use: "voters", Short: "List and change the voters, and move the leadership"}, listVoters)
	cmd.AddCommand(
		clientCommand(&cobra.Command{Use: "list", Short: "List the voters and observers"}, listVoters),
		clientCommand(&cobra.Command{Use: "add ID", Short: "Make a running observer a voter, once it has caught up"}, onNode(addVoter)),
		clientCommand(&cobra.Command{Use: "remove ID", Short: "Make a voter an observer"}, onNode(removeVoter)),
		clientCommand(&cobra.Command{Use: "transfer [ID]", Short: "Move the leadership to a voter, or to the best follower"}, onNode(transfer)),
		clientCommand(&cobra.Command{Use: "safe-to-stop ID", Short: "Exit with 0 if the quorum would outlive the node, and with 1 if not"}, onNode(safeToStop)),
	)
	return cmd
}

// onNode parses the node id that is an action's argument. It is nil if an optional one is left out.
func onNode(action func(*session, *int32) error) func(*session, []string) error {
	return func(s *session, args []string) error {
		if len(args) == 0 {
			return action(s, nil)
		}
		id, err := strconv.ParseUint(strings.TrimSpace(args[0]), 10, 31)
		if err != nil {
			return wrongUsage(fmt.Errorf("%q is not a node id; give a number that 'controller voters' lists", args[0]))
		}
		return action(s, new(int32(id)))
	}
}

func listVoters(s *session, _ []string) error {
	quorum, err := s.cluster.DescribeQuorum(s.ctx, &pb.DescribeQuorumRequest{})
	if err != nil {
		return err
	}
	if quorum.PendingChange != "" {
		note("Under way: %s", quorum.PendingChange)
	}
	return s.show(quorum, func(t *output.Table) { replicaRows(t, quorum) })
}

func replicaRows(t *output.Table, quorum *pb.DescribeQuorumResponse) {
	t.Row("NODE", "STATUS", "ADDRESS", "LOG END", "LAG", "LAST FETCH", "CAUGHT UP", "VERSION", "DIRECTORY")
	now := time.Now()
	for _, r := range slices.Concat(quorum.Voters, quorum.Observers) {
		status := output.Enum(r.Status, "REPLICA_STATUS_")
		if !r.Reachable {
			status += ",unreachable"
		}
		t.Row(fmt.Sprint(r.Id), status, r.Address, fmt.Sprint(r.LogEnd), fmt.Sprint(r.Lag),
			output.Ago(r.LastFetch, now), output.Ago(r.LastCaughtUp, now), r.Version, r.DirectoryId)
	}
}

func addVoter(s *session, id *int32) error {
	if err := s.reach(); err != nil {
		return err
	}
	var answer *pb.AddVoterResponse
	err := s.wait(voterChangeWait, func(ctx context.Context, w await.Waiter) (err error) {
		defer w.ShowCatchUp(ctx, *id)()
		answer, err = s.admin.AddVoter(ctx, &pb.AddVoterRequest{Id: *id})
		return err
	})
	if err != nil {
		return err
	}
	return s.say(answer, "Node %d is a voter.", *id)
}

func removeVoter(s *session, id *int32) error {
	answer, err := s.admin.RemoveVoter(s.ctx, &pb.RemoveVoterRequest{Id: *id})
	if err != nil {
		return err
	}
	return s.say(answer, "Node %d is no longer a voter.", *id)
}

func transfer(s *session, id *int32) error {
	answer, err := s.admin.TransferLeadership(s.ctx, &pb.TransferLeadershipRequest{Id: id})
	if err != nil {
		return err
	}
	return s.say(answer, "Node %d leads, in term %d.", answer.LeaderId, answer.Term)
}

func safeToStop(s *session, id *int32) error {
	answer, err := s.admin.SafeToStop(s.ctx, &pb.SafeToStopRequest{Id: *id})
	if err != nil {
		return err
	}
	if answer.Safe {
		return s.say(answer, "Safe: %s", answer.Reason)
	}
	return cmp.Or[error](s.say(answer, "Not safe: %s", answer.Reason), errAnswerIsNo)
}
