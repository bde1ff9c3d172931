package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/internal/await"
	"github.com/rollcall/rollcall/internal/output"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func init() { register(groupManage, membersCommand) }

func membersCommand() *cobra.Command {
	cmd := listMembersCommand("members", "List the members, and drain or evict them")
	cmd.AddCommand(
		listMembersCommand("list", "List the members, the retained dead included"),
		readCommand(withLink(&cobra.Command{Use: "show ID", Short: "Show a member, and why it is in its state"}), showMember),
		drainCommand(),
		clientCommand(&cobra.Command{Use: "undrain ID", Short: "Put a drained member back into routing"}, undrain),
		evictCommand(),
	)
	return cmd
}

func listMembersCommand(use, short string) *cobra.Command {
	request := &pb.ListMembersRequest{}
	cmd := readCommand(withLink(&cobra.Command{Use: use, Short: short}), func(s *session, _ []string) error {
		return list(s, s.cluster.ListMembers, request, func(t *output.Table, p *pb.ListMembersResponse) {
			now := time.Now()
			for _, m := range p.Members {
				t.Row(m.Id, m.Group, m.Address, output.State(m), output.Ago(m.StateSince, now),
					fmt.Sprint(m.ItemCount), fmt.Sprint(m.RolesHeld), output.Pairs(m.Labels))
			}
		}, "ID", "GROUP", "ADDRESS", "STATE", "SINCE", "ITEMS", "ROLES", "LABELS")
	})
	cmd.Flags().StringVar(&request.Group, "group", "", "only this group")
	cmd.Flags().StringVar(&request.State, "state", "", "only members that are alive, suspect, dead or left")
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions([]string{"alive", "suspect", "dead", "left"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func showMember(s *session, args []string) error {
	m, err := s.cluster.GetMember(s.ctx, &pb.GetMemberRequest{Id: args[0], Stale: s.stale, Link: s.link})
	if err != nil {
		return err
	}
	return s.show(m, func(t *output.Table) {
		t.Row("ID:", m.Id)
		t.Row("Group:", m.Group)
		t.Row("Address:", m.Address)
		t.Row("State:", output.State(m))
		t.Row("Reason:", m.Reason)
		t.Row("Since:", output.Moment(m.StateSince, time.Now()))
		t.Row("Last heard:", output.Moment(m.LastHeard, time.Now()))
		t.Row("Routable:", fmt.Sprint(membership.Routable(m)))
		t.Row("Epoch:", fmt.Sprint(m.Epoch))
		t.Row("Session timeout:", m.SessionTimeout.AsDuration().String())
		t.Row("Heartbeat interval:", m.HeartbeatInterval.AsDuration().String())
		if m.Flaps > 0 {
			t.Row("Flaps:", fmt.Sprint(m.Flaps))
		}
		if m.ItemsDormant {
			t.Row("Items:", fmt.Sprintf("%d, of an earlier epoch and hidden", m.ItemCount))
		} else {
			t.Row("Items:", fmt.Sprint(m.ItemCount))
		}
		t.Row("Roles held:", fmt.Sprint(m.RolesHeld))
		t.Row("Labels:", output.Pairs(m.Labels))
		t.Row("Positions:", output.Pairs(m.Positions))
	})
}

func drainCommand() *cobra.Command {
	var noWait bool
	cmd := clientCommand(&cobra.Command{Use: "drain ID", Short: "Take a member out of routing, and wait until it has handed over its roles"}, func(s *session, args []string) error {
		id := args[0]
		answer, err := s.admin.DrainMember(s.ctx, &pb.DrainMemberRequest{Id: id})
		if err != nil {
			return err
		}
		if noWait {
			return s.say(answer, "%s is draining.", id)
		}
		if err := s.wait(handoverWait, func(ctx context.Context, w await.Waiter) error { return w.Drained(ctx, id) }); err != nil {
			return err
		}
		return s.say(answer, "%s is drained: it is out of routing and holds no role.", id)
	})
	cmd.Flags().BoolVar(&noWait, "no-wait", false, noWaitHelp)
	return cmd
}

func undrain(s *session, args []string) error {
	answer, err := s.admin.DrainMember(s.ctx, &pb.DrainMemberRequest{Id: args[0], Undrain: true})
	if err != nil {
		return err
	}
	return s.say(answer, "%s is no longer draining.", args[0])
}

func evictCommand() *cobra.Command {
	request := &pb.EvictMemberRequest{}
	cmd := clientCommand(&cobra.Command{Use: "evict ID", Short: "Stop renewing a member's lease, so that it is dead after its session timeout"}, func(s *session, args []string) error {
		request.Id = args[0]
		answer, err := s.admin.EvictMember(s.ctx, request)
		if err != nil {
			return err
		}
		return s.say(answer, "%s is evicted. Its id and roles are free when its lease has ended.", request.Id)
	})
	cmd.Flags().Uint64Var(&request.Epoch, "epoch", 0, "only if the member is still in this epoch")
	return cmd
}
