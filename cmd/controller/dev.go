package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/internal/dev"
)

func init() { register(groupRun, devCommand) }

func devCommand() *cobra.Command {
	var o dev.Options
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a cluster on loopback, to try things on",
		Long: `Run a real cluster of child processes on loopback. Kill any of them to see what happens;
SIGUSR1 starts again all that are down, and Ctrl-C stops everything.`,
		Args: arguments,
		RunE: func(*cobra.Command, []string) error {
			if err := o.Validate(); err != nil {
				return wrongUsage(err)
			}
			return dev.Run(o, os.Stdout)
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().IntVar(&o.Nodes, "nodes", 3, "how many voters")
	cmd.Flags().IntVar(&o.Members, "members", 0, "how many sample members")
	cmd.Flags().StringVar(&o.DataDir, "data-dir", "", "keep data and logs in this `directory` (default: a temporary one)")
	cmd.Flags().IntVar(&o.Port, "port", dev.DefaultPort, "gRPC port of the first node; the others follow")
	cmd.Flags().IntVar(&o.HTTPPort, "http-port", dev.DefaultHTTPPort, "HTTP port of the first node; the others follow")
	return cmd
}
