package main

import (
	"cmp"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/guard"
	"github.com/rollcall/rollcall/internal/logging"
	"github.com/rollcall/rollcall/internal/run"
)

func init() {
	register(groupRun, runCommand)
	register("", guardianCommand)
}

func runCommand() *cobra.Command {
	o := run.Options{Check: run.Check{Interval: 500 * time.Millisecond, Timeout: time.Second}}
	var labels []string
	var logFormat, logLevel string
	cmd := &cobra.Command{
		Use:   "run --id ID [flags] [-- COMMAND...]",
		Short: "Make any program a member",
		Long: `Make any program a member. The member leaves when the command exits, and its exit code is passed on.
With no command, the membership is held until this program is stopped.

With --role the command runs only while the member is that role's primary, with the token in
ROLLCALL_FENCING_TOKEN. Its whole process group is stopped before the lease ends.`,
		Example: `  controller run --id web-1 --group web --address 10.0.0.7:8080 --check http://127.0.0.1:8080/ready -- ./server
  controller run --id "$(hostname)" --role compactor -- ./compact
  controller run --id "report-$(hostname)" --role report --once-per 24h -- ./send-report`,
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.SetInterspersed(false)
	f.StringVar(&o.Member.ID, "id", "", "the member's id (required)")
	f.StringVar(&o.Member.Address, "address", "", "`host:port` at which others reach the program")
	f.StringVar(&o.Member.Group, "group", "", "the member's group")
	f.StringArrayVar(&labels, "label", nil, "a label, as `name=value`; may be repeated")
	f.Var(config.Interval(&o.Member.SessionTimeout), "session-timeout", "silence before the member is dead (default: the cluster's)")
	f.Var(config.Interval(&o.Member.HeartbeatInterval), "heartbeat-interval", "time between beats (default: the cluster's)")
	f.StringVar(&o.Check.URL, "check", "", "be ready only while this http, https or tcp `URL` answers")
	f.Var(config.Interval(&o.Check.Interval), "check-interval", "time between checks")
	f.Var(config.Interval(&o.Check.Timeout), "check-timeout", "limit on one check")
	f.StringVar(&o.ItemsFile, "items", "", "announce this `file` and follow its edits: a key a line, with an optional tab and value")
	f.StringVar(&o.Role, "role", "", "run the command only while primary of this role")
	f.Int32Var(&o.Priority, "priority", 0, "the candidate with the highest wins a free role")
	f.Var(config.Interval(&o.OncePer), "once-per", "skip the command if any member has started it under this role in this period")
	f.Var(config.Interval(&o.StopGrace), "stop-grace", "time between SIGTERM and SIGKILL (default: with --role a fifth of the session timeout, else no limit)")
	f.StringVar(&logFormat, "log-format", "text", "text or json")
	f.StringVar(&logLevel, "log-level", "", "debug, info, warn or error (default: info, but warn with --once-per)")
	flags := addClientFlags(cmd)

	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		o.Command = args
		if o.Member.Labels, err = run.ParseLabels(labels); err != nil {
			return wrongUsage(err)
		}
		if err := o.Validate(); err != nil {
			return wrongUsage(err)
		}
		usualLevel := "info"
		if o.OncePer != 0 {
			usualLevel = "warn" // Cron mails whatever a job prints.
		}
		if o.Logger, err = logging.New(os.Stderr, logFormat, cmp.Or(logLevel, usualLevel)); err != nil {
			return wrongUsage(err)
		}
		c, err := flags.connect(client.WithLogger(o.Logger))
		if err != nil {
			return err
		}
		defer c.Close()
		o.CallTimeout, o.Explain = flags.timeout, flags.explain
		code, err := run.Run(c, o)
		return &exitError{code, err}
	}
	return cmd
}

func guardianCommand() *cobra.Command {
	return &cobra.Command{Use: guard.Subcommand, Hidden: true, RunE: func(*cobra.Command, []string) error { return guard.Serve() }}
}
