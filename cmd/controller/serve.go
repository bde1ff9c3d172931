package main

import (
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/logging"
	"github.com/rollcall/rollcall/internal/pacer"
	"github.com/rollcall/rollcall/internal/server"
)

func init() { register(groupRun, serveCommand) }

func serveCommand() *cobra.Command {
	settings := config.Default()
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run one node",
		Long: `Run one node. With no flags it is a one-voter cluster on loopback.

Each flag is also a variable (ROLLCALL_NODE_ID) and a key in the --config file, in that order of
precedence. On SIGTERM or SIGINT a leader hands over before it stops.`,
		Example: `  controller serve --node-id 1 --listen 10.0.0.1:7400 --tls-dir certs/10.0.0.1 \
      --voters 1@10.0.0.1:7400,2@10.0.0.2:7400,3@10.0.0.3:7400
  controller serve --node-id 4 --listen 10.0.0.4:7400 --tls-dir certs/10.0.0.4 --bootstrap-servers 10.0.0.1:7400 --voter`,
		Args: arguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := settings.Load(cmd.LocalNonPersistentFlags()); err != nil {
				return wrongUsage(err)
			}
			return serve(settings)
		},
	}
	cmd.Flags().SortFlags = false
	settings.Bind(cmd.Flags())
	return cmd
}

func serve(settings config.Settings) error {
	stderr := logging.NewQueue(os.Stderr)
	defer stderr.Close()
	logger, err := logging.New(stderr, settings.LogFormat, settings.LogLevel)
	if err != nil {
		return wrongUsage(err)
	}
	ctx, stop := untilStopped()
	defer stop()
	if !settings.Pprof {
		runtime.MemProfileRate = 0
	}
	go pacer.Run(ctx)
	return server.Run(ctx, settings, logger)
}
