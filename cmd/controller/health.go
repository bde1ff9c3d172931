package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/metadata"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/health"
	"github.com/rollcall/rollcall/internal/output"
	"github.com/rollcall/rollcall/internal/rpc"
)

func init() { register(groupInspect, healthCommand) }

func healthCommand() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use:   "health",
		Short: "Run a node's health checks, and exit with 1 if any fails",
		Long: `Run the health checks of the first of --bootstrap-servers that answers, and exit with 1 if any fails.
It needs no quorum. As JSON this is the body of /healthcheck.`,
	}, func(s *session, _ []string) error {
		nodes, err := bootstrap.ParseServers(s.flags.servers)
		if err != nil {
			return err
		}
		var failures []string
		for _, node := range nodes {
			report, err := askHealth(s, node.Address)
			if err == nil {
				for _, failure := range failures {
					note("%s", failure)
				}
				return showHealth(s, node.Address, report)
			}
			failures = append(failures, fmt.Sprintf("%s did not answer: %v", node.Address, fault.From(err)))
		}
		return fault.Unreachable.Errorf("%s", strings.Join(failures, "; "))
	})
}

// askHealth dials the node itself, since the client would go to the leader.
func askHealth(s *session, address string) (*health.Report, error) {
	conn, err := rpc.Dial(address, s.flags.dialOptions()...)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(s.ctx, s.flags.timeout)
	defer cancel()
	if s.flags.clusterID != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, rpc.ClusterIDHeader, s.flags.clusterID)
	}
	return health.Ask(ctx, conn)
}

func showHealth(s *session, address string, report *health.Report) (err error) {
	if s.json {
		err = json.NewEncoder(os.Stdout).Encode(report)
	} else {
		table := output.NewTable(os.Stdout, "NODE", "CHECK", "STATUS", "REASON")
		for _, name := range slices.Sorted(maps.Keys(report.Details)) {
			detail, status := report.Details[name], "failing"
			if detail.Healthy {
				status = "ok"
			}
			table.Row(address, name, status, detail.Reason)
		}
		err = table.Flush()
	}
	if err == nil && !report.Healthy {
		return errAnswerIsNo
	}
	return err
}
