package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rollcall/rollcall/internal/backup"
	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/output"
)

// offline holds the flags of a command that works on a stopped node's data directory.
type offline struct {
	config.Settings
	serveFlags *pflag.FlagSet
	noWait     bool
}

// offlineCommand gives a command the settings of "serve", so that a node's own flags, variables and
// file work as they are. The help shows only those that matter.
func offlineCommand(cmd *cobra.Command, action func(o *offline, args []string) error) *cobra.Command {
	o := &offline{Settings: config.Default(), serveFlags: pflag.NewFlagSet("serve", pflag.ContinueOnError)}
	o.Bind(o.serveFlags)
	o.serveFlags.VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = !slices.Contains([]string{"config", "data-dir", "node-id", "session-timeout", "max-session-timeout"}, flag.Name)
	})
	cmd.Flags().AddFlagSet(o.serveFlags)
	cmd.Flags().BoolVar(&o.noWait, "no-wait", false, "grant ids and roles at once; safe only if the old cluster has been down for --max-session-timeout")
	cmd.Args = arguments
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := o.Load(o.serveFlags); err != nil {
			return wrongUsage(err)
		}
		return action(o, args)
	}
	return cmd
}

func (o *offline) plan() backup.Plan {
	return backup.Plan{Now: time.Now(), MaxSessionTimeout: o.MaxSessionTimeout, NoWait: o.noWait}
}

func restoreCommand() *cobra.Command {
	return offlineCommand(&cobra.Command{
		Use:   "restore FILE",
		Short: "Make a new data directory from a backup",
		Long: `Make an empty --data-dir the only voter of the cluster in a backup. Run it on one node; the others
then join that one. Writes made after the backup are lost, and every member registers anew.

It takes the same flags, variables and --config file as "serve".`,
		Example: "  controller restore rollcall.backup --node-id 1 --data-dir /var/lib/rollcall",
	}, func(o *offline, args []string) error {
		progress := output.NewProgress(os.Stderr)
		info, hold, err := backup.Restore(args[0], o.DataDir, o.NodeID, o.plan(), progress.Show)
		if progress.Clear(); err != nil {
			return err
		}
		note("Restored %s.", contents(info))
		note("The backup is from %s. Later writes are lost, and access tokens revoked since work again.", output.Moment(info.Time, time.Now()))
		o.sayWhatNext(info.ClusterId, hold)
		return nil
	})
}

func recoverCommand() *cobra.Command {
	var yes bool
	cmd := offlineCommand(&cobra.Command{
		Use:   "recover",
		Short: "Make a working cluster from one voter, when a majority is lost for good",
		Long: `Make the stopped node in --data-dir the only voter of its cluster. It first says what may be lost,
and asks. If the other voters can still be started, start them instead: that loses nothing.

It takes the same flags, variables and --config file as "serve".`,
		Example: "  controller recover --data-dir /var/lib/rollcall",
	}, func(o *offline, _ []string) error {
		note("Reading %s.", o.DataDir)
		survivor, err := backup.Inspect(o.DataDir)
		if err != nil {
			return err
		}
		defer survivor.Close()
		if o.serveFlags.Changed("node-id") && o.NodeID != survivor.Node || o.ClusterID != "" && o.ClusterID != survivor.ClusterID {
			return fmt.Errorf("%s belongs to node %d of cluster %s; correct --data-dir, --node-id or --cluster-id", o.DataDir, survivor.Node, survivor.ClusterID)
		}
		warnOfLoss(survivor)
		if !yes && !confirmed("Recover? Type yes: ") {
			return errors.New("nothing was changed; to go on, answer yes or add --yes")
		}
		hold, err := survivor.Recover(o.plan())
		if err != nil {
			return err
		}
		o.NodeID = survivor.Node
		note("Recovered.")
		o.sayWhatNext(survivor.ClusterID, hold)
		return nil
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func warnOfLoss(s *backup.Survivor) {
	var voters []string
	for _, voter := range s.Configuration.Voters {
		voters = append(voters, fmt.Sprint(voter.Node))
	}
	note("Node %d holds %s.", s.Node, contents(backup.Describe(s.ClusterID, s.State)))
	note("Its log ends at term %d, index %d. The voters were: %s.", s.LastTerm, s.LastIndex, strings.Join(voters, ", "))
	for _, event := range s.State.Events(true) {
		note("Its last event is from %s.", output.Moment(event.Time, time.Now()))
		break
	}
	if !slices.Contains(s.Configuration.Voters, s.ID) {
		note("It was not a voter then, so it may be far behind.")
	}
	fmt.Fprintf(os.Stderr, `
If you recover from it:
  - Writes after revision %d are lost, even acknowledged ones. If other voters survive, recover
    the one with the highest term, and then the highest index.
  - Writes in its log that were never acknowledged take effect.
  - Every member loses its epoch and roles, and registers anew.
  - The other voters can never rejoin with their data. Stop them first, or two clusters may run.

`, s.State.Revision())
}

func confirmed(question string) bool {
	fmt.Fprint(os.Stderr, question)
	answer, err := bufio.NewReader(os.Stdin).ReadString('\n')
	if err != nil {
		fmt.Fprintln(os.Stderr)
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "yes" || answer == "y"
}

func (o *offline) sayWhatNext(clusterID string, hold time.Duration) {
	address := "THIS-NODE:7400"
	if o.serveFlags.Changed("listen") || o.Advertise != "" {
		address = output.ShellLine(cmp.Or(o.Advertise, o.Listen))
	}
	wait := "Members can register as soon as it runs."
	if hold > 0 {
		wait = fmt.Sprintf("For its first %v it grants no id or role, so that the old leases run out.", hold)
	}
	fmt.Fprintf(os.Stderr, `
Next:
1. Make sure that every other old voter is stopped, and move its data directory aside.
2. Start this node, adding its usual --listen and TLS flags:
     controller serve --node-id %d --data-dir %s
   %s
3. Start each other voter on an empty directory, with its old --voters or:
     controller serve --node-id ID --bootstrap-servers %s --voter --cluster-id %s
4. Watch the voters and the members come back:
     controller status --bootstrap-servers %[4]s
`, o.NodeID, output.Text(output.ShellLine(o.DataDir)), wait, address, output.Text(output.ShellLine(clusterID)))
}
