package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/internal/await"
	"github.com/rollcall/rollcall/internal/output"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// handoverWait is how long a primary has to stop before it is reported.
	handoverWait = 30 * time.Second
	noWaitHelp   = "return once the request is recorded"
)

func init() { register(groupManage, rolesCommand) }

func rolesCommand() *cobra.Command {
	cmd := listRolesCommand("roles", "List who is primary, and hand roles over")
	cmd.AddCommand(
		listRolesCommand("list", "List the roles and their primaries"),
		readCommand(withLink(&cobra.Command{Use: "show ROLE", Short: "Show a role, its candidates and its data"}), showRole),
		handoverCommand(),
		rebalanceCommand(),
		clientCommand(&cobra.Command{Use: "set-data ROLE DATA", Short: "Overwrite a role's data; - reads it from stdin"}, setRoleData),
		clientCommand(&cobra.Command{Use: "remove ROLE", Short: "Forget a role that has no candidates, with its data"}, removeRole),
		clientCommand(&cobra.Command{Use: "check ROLE TOKEN", Short: "Exit with 0 if the fencing token is current, and with 1 if not"}, checkToken),
	)
	return cmd
}

func listRolesCommand(use, short string) *cobra.Command {
	request := &pb.ListRolesRequest{}
	cmd := readCommand(withLink(&cobra.Command{Use: use, Short: short}), func(s *session, _ []string) error {
		return list(s, s.cluster.ListRoles, request, func(t *output.Table, p *pb.ListRolesResponse) {
			now := time.Now()
			for _, r := range p.Roles {
				t.Row(r.Name, r.Primary, fmt.Sprint(r.Token), output.Ago(r.Since, now), fmt.Sprint(len(r.Candidates)), output.RoleReason(r))
			}
		}, "ROLE", "PRIMARY", "TOKEN", "SINCE", "CANDIDATES", "REASON")
	})
	cmd.Flags().StringVar(&request.Prefix, "prefix", "", "only names that begin so")
	cmd.Flags().StringVar(&request.Member, "member", "", "only roles for which the member with this `id` is a candidate")
	return cmd
}

func showRole(s *session, args []string) error {
	r, err := s.cluster.GetRole(s.ctx, &pb.GetRoleRequest{Name: args[0], Stale: s.stale, Link: s.link})
	if err != nil {
		return err
	}
	err = s.show(r, func(t *output.Table) {
		t.Row("Role:", r.Name)
		t.Row("Primary:", r.Primary)
		t.Row("Token:", fmt.Sprint(r.Token))
		t.Row("Since:", output.Moment(r.Since, time.Now()))
		t.Row("Reason:", output.RoleReason(r))
		if r.Position != "" {
			t.Row("Highest position:", fmt.Sprintf("%s=%d", r.Position, r.HighestPosition))
		}
		t.Row("Data:", r.Data)
	})
	if err != nil || s.json || len(r.Candidates) == 0 {
		return err
	}
	return section(func(t *output.Table) {
		t.Row("CANDIDATE", "EPOCH", "PRIORITY", "MAX LAG")
		for _, c := range r.Candidates {
			lag := ""
			if r.Position != "" {
				lag = fmt.Sprint(c.MaxLag)
			}
			t.Row(c.MemberId, fmt.Sprint(c.Epoch), fmt.Sprint(c.Priority), lag)
		}
	})
}

func handoverCommand() *cobra.Command {
	var noWait bool
	request := &pb.HandoverRoleRequest{}
	cmd := clientCommand(&cobra.Command{Use: "handover ROLE", Short: "Ask a primary to stop, and wait until its successor has the role"}, func(s *session, args []string) error {
		if request.Role = args[0]; request.Force && request.To == "" {
			return wrongUsage(errors.New("--force needs --to, to name the candidate that may lack data"))
		}
		answer, err := s.admin.HandoverRole(s.ctx, request)
		if err != nil {
			return err
		}
		if noWait {
			return s.say(answer, "The handover of %s is asked for.", request.Role)
		}
		err = s.wait(handoverWait, func(ctx context.Context, w await.Waiter) (err error) {
			answer.Role, err = w.HandedOver(ctx, answer.Role, request.To)
			return err
		})
		if err != nil {
			return err
		}
		return s.say(answer, "%s is the primary of %s, with token %d.", answer.Role.Primary, request.Role, answer.Role.Token)
	})
	cmd.Flags().StringVar(&request.To, "to", "", "`id` of the successor (default: the best other candidate)")
	cmd.Flags().BoolVar(&request.Force, "force", false, "grant a vacant role to --to whatever its lag, which may lose data")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, noWaitHelp)
	return cmd
}

func rebalanceCommand() *cobra.Command {
	var noWait bool
	request := &pb.RebalanceRolesRequest{}
	cmd := clientCommand(&cobra.Command{Use: "rebalance", Short: "Even out the roles that members hold, by handovers"}, func(s *session, _ []string) error {
		answer, err := s.admin.RebalanceRoles(s.ctx, request)
		switch {
		case err != nil:
			return err
		case answer.Handovers == 0:
			return s.say(answer, "No handover would make the roles more even.")
		case noWait:
			return s.say(answer, "Asked for %s.", output.Count(answer.Handovers, "handover"))
		}
		if err := s.wait(handoverWait, func(ctx context.Context, w await.Waiter) error { return w.Settled(ctx, request.Prefix) }); err != nil {
			return err
		}
		return s.say(answer, "Completed %s.", output.Count(answer.Handovers, "handover"))
	})
	cmd.Flags().StringVar(&request.Prefix, "prefix", "", "only roles whose names begin so")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, noWaitHelp)
	return cmd
}

func setRoleData(s *session, args []string) error {
	role, data := args[0], args[1]
	if data == "-" {
		text, err := io.ReadAll(io.LimitReader(os.Stdin, membership.MaxRoleDataBytes+1))
		if err != nil {
			return err
		}
		if data = string(text); len(data) > membership.MaxRoleDataBytes {
			return fmt.Errorf("the data is over the limit of %d bytes; shorten it", membership.MaxRoleDataBytes)
		}
	}
	if err := membership.CheckRoleData(role, data); err != nil {
		return err
	}
	answer, err := s.admin.OverwriteRoleData(s.ctx, &pb.OverwriteRoleDataRequest{Role: role, Data: data})
	if err != nil {
		return err
	}
	return s.say(answer, "The data of %s is set, at revision %d.", role, answer.Revision)
}

func removeRole(s *session, args []string) error {
	answer, err := s.admin.RemoveRole(s.ctx, &pb.RemoveRoleRequest{Role: args[0]})
	if err != nil {
		return err
	}
	return s.say(answer, "The role %s is removed.", args[0])
}

func checkToken(s *session, args []string) error {
	token, err := strconv.ParseUint(strings.TrimSpace(args[1]), 10, 64)
	if err != nil {
		return wrongUsage(fmt.Errorf("%q is not a fencing token; give the number that the primary was granted", args[1]))
	}
	answer, err := s.cluster.CheckToken(s.ctx, &pb.CheckTokenRequest{Role: args[0], Token: token})
	switch {
	case err != nil:
		return err
	case answer.Current:
		return s.say(answer, "Current: %s is the primary.", answer.Primary)
	case answer.Primary == "":
		err = s.say(answer, "Not current: the role is vacant.")
	default:
		err = s.say(answer, "Not current: %s is the primary, with token %d.", answer.Primary, answer.Token)
	}
	return cmp.Or[error](err, errAnswerIsNo)
}
