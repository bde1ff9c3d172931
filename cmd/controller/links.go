package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/certs"
	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/output"
	"github.com/rollcall/rollcall/internal/textfile"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func init() { register(groupManage, linksCommand) }

func linksCommand() *cobra.Command {
	cmd := readCommand(&cobra.Command{Use: "links", Short: "List the clusters that this one follows, and change them"}, listLinks)
	cmd.AddCommand(
		readCommand(&cobra.Command{Use: "list", Short: "List the links and how they are doing"}, listLinks),
		readCommand(&cobra.Command{Use: "show NAME", Short: "Show a link's settings, state and last heartbeat"}, showLink),
		setLinkCommand(),
		clientCommand(&cobra.Command{Use: "remove NAME", Short: "Remove a link with its mirror"}, removeLink),
		clientCommand(&cobra.Command{Use: "translate NAME CURSOR", Short: "Turn a cursor of the upstream into one of the mirror"}, translateCursor),
	)
	return cmd
}

// withLink lets a command read a mirror. The name is in the session.
func withLink(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().String("link", "", "read the mirror of the link with this `name`, not the cluster's own record")
	return cmd
}

func (s *session) findLink(name string) (*pb.Link, error) {
	answer, err := s.cluster.ListLinks(s.ctx, &pb.ListLinksRequest{Stale: s.stale})
	if err != nil {
		return nil, err
	}
	for _, l := range answer.Links {
		if l.Name == name {
			return l, nil
		}
	}
	return nil, membership.NoLink(name)
}

// noteLink warns the reader of a mirror that is not being kept current.
func (s *session) noteLink() error {
	if s.link == "" {
		return nil
	}
	l, err := s.findLink(s.link)
	if err == nil && l.MirrorCondition.GetState() != pb.LinkState_LINK_STATE_LIVE {
		note("The mirror of %s is %s", l.Name, conditionText(l.MirrorCondition))
	}
	return err
}

func conditionText(c *pb.LinkCondition) string {
	return strings.TrimSuffix(membership.LinkStateName(c.GetState())+": "+c.GetReason(), ": ")
}

// chosen spells those of the words that are true, in order.
func chosen(words string, flags ...bool) string {
	var on []string
	for i, word := range strings.Fields(words) {
		if flags[i] {
			on = append(on, word)
		}
	}
	return strings.Join(on, ",")
}

func switchesOn(l *pb.Link) string {
	return chosen("mirror heartbeats checkpoints", l.Mirror, l.Heartbeats, l.Checkpoints)
}

func beatText(l *pb.Link) (roundTrip, lag string) {
	if beat := l.LastHeartbeat; beat != nil && l.Heartbeats {
		if roundTrip = beat.RoundTrip.AsDuration().Round(10 * time.Microsecond).String(); l.Mirror {
			lag = fmt.Sprint(beat.Lag)
		}
	}
	return roundTrip, lag
}

func listLinks(s *session, _ []string) error {
	answer, err := s.cluster.ListLinks(s.ctx, &pb.ListLinksRequest{Stale: s.stale})
	if err != nil {
		return err
	}
	return s.show(answer, func(t *output.Table) {
		t.Row("LINK", "UPSTREAM", "STATE", "ON", "MEMBERS", "ITEMS", "REACHED", "ROUND TRIP", "LAG", "REASON")
		for _, l := range answer.Links {
			roundTrip, lag := beatText(l)
			t.Row(l.Name, l.Upstream, membership.LinkStateName(l.State), switchesOn(l), fmt.Sprint(l.Members), fmt.Sprint(l.Items),
				output.Ago(l.LastHeartbeat.GetTime(), time.Now()), roundTrip, lag, l.Reason)
		}
	})
}

func showLink(s *session, args []string) error {
	l, err := s.findLink(args[0])
	if err != nil {
		return err
	}
	return s.show(l, func(t *output.Table) {
		roundTrip, lag := beatText(l)
		t.Row("Link:", l.Name)
		t.Row("Upstream:", l.Upstream)
		t.Row("Upstream cluster:", l.UpstreamClusterId)
		t.Row("Groups:", cmp.Or(strings.Join(l.Groups, ","), "all"))
		t.Row("Credentials:", chosen("tls certificate token", l.Tls, l.HasCertificate, l.HasToken))
		t.Row("Mirror:", conditionText(l.MirrorCondition))
		t.Row("Mirrored:", fmt.Sprintf("%s, %s and %s, at the upstream's revision %d",
			output.Count(l.Members, "member"), output.Count(l.Items, "item"), output.Count(l.Roles, "role"), l.UpstreamRevision))
		if l.StagedItems > 0 {
			t.Row("Loading:", output.Count(l.StagedItems, "item")+" so far")
		}
		t.Row("Heartbeats:", conditionText(l.HeartbeatCondition))
		t.Row("Heartbeat interval:", l.HeartbeatInterval.AsDuration().String())
		t.Row("Last reached:", output.Moment(l.LastHeartbeat.GetTime(), time.Now()))
		t.Row("Round trip:", roundTrip)
		t.Row("Lag in revisions:", lag)
		t.Row("Checkpoints:", cmp.Or(chosen("off", !l.Checkpoints), fmt.Sprintf("%d kept", len(l.KeptCheckpoints))))
		t.Row("Checkpoint interval:", l.CheckpointInterval.AsDuration().String())
	})
}

func setLinkCommand() *cobra.Command {
	request := &pb.SetLinkRequest{}
	mirror, heartbeats, checkpoints := true, true, true
	heartbeatInterval, checkpointInterval := membership.DefaultLinkHeartbeat, membership.DefaultCheckpointInterval
	var credentials upstreamFlags
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Follow another cluster, or change the settings that are given",
		Long: `Follow another cluster, or change the settings that are given. The defaults are those of a new link.

The files that hold the upstream's credentials are read here, and their contents are stored in the cluster.
Giving any of them replaces all of the link's credentials.`,
		Example: `  controller links set east --upstream east-1:7400,east-2:7400 --group store
  controller links set east --heartbeats=false
  controller members --link east`,
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Upstream, "upstream", "", "nodes through which to find the other cluster: `host:port,...`")
	flags.StringVar(&request.UpstreamClusterId, "upstream-cluster-id", "", "follow the cluster with this `id`, not the first that answered")
	flags.StringSliceVar(&request.Groups, "group", nil, "mirror only these groups")
	flags.BoolVar(&request.AllGroups, "all-groups", false, "mirror every group again")
	flags.BoolVar(&mirror, "mirror", mirror, "copy the upstream's members, items and roles")
	flags.BoolVar(&heartbeats, "heartbeats", heartbeats, "record when the upstream was last reached")
	flags.BoolVar(&checkpoints, "checkpoints", checkpoints, "let the upstream's readers move to the mirror")
	flags.Var(config.Interval(&heartbeatInterval), "heartbeat-interval", "time between two heartbeats")
	flags.Var(config.Interval(&checkpointInterval), "checkpoint-interval", "time between two checkpoints")
	credentials.addTo(flags)
	return clientCommand(cmd, func(s *session, args []string) (err error) {
		if flags.Changed("upstream") && request.Upstream == "" || flags.Changed("group") && len(request.Groups) == 0 {
			return wrongUsage(errors.New("--upstream and --group cannot be empty; leave one out to keep it, or give --all-groups"))
		}
		request.Name = args[0]
		request.Mirror, request.Heartbeats, request.Checkpoints = given(flags, "mirror", &mirror), given(flags, "heartbeats", &heartbeats), given(flags, "checkpoints", &checkpoints)
		request.HeartbeatInterval = given(flags, "heartbeat-interval", durationpb.New(heartbeatInterval))
		request.CheckpointInterval = given(flags, "checkpoint-interval", durationpb.New(checkpointInterval))
		if request.Credentials, err = credentials.read(); err != nil {
			return wrongUsage(err)
		}
		l, err := s.admin.SetLink(s.ctx, request)
		if err != nil {
			return err
		}
		return s.say(l, "Link %s follows %s. Switched on: %s.", l.Name, l.Upstream, cmp.Or(switchesOn(l), "nothing"))
	})
}

// given returns the value if its flag was given, and otherwise nil.
func given[T any](flags *pflag.FlagSet, name string, value *T) *T {
	if flags.Changed(name) {
		return value
	}
	return nil
}

// upstreamFlags name the files that hold the credentials for an upstream.
type upstreamFlags struct {
	tls, none  bool
	files      certs.Files
	dir, token string
}

func (f *upstreamFlags) addTo(flags *pflag.FlagSet) {
	flags.BoolVar(&f.tls, "upstream-tls", false, "connect to the upstream with TLS, trusting the nodes' system certificates")
	flags.StringVar(&f.dir, "upstream-tls-dir", "", "`directory` with ca.crt, tls.crt and tls.key for the upstream")
	flags.StringVar(&f.files.CA, "upstream-tls-ca", "", "connect to the upstream with TLS, trusting the certificates in this PEM `file`")
	flags.StringVar(&f.files.Cert, "upstream-tls-cert", "", "PEM `file` of the certificate to present to the upstream")
	flags.StringVar(&f.files.Key, "upstream-tls-key", "", "PEM `file` of that certificate's key")
	flags.StringVar(&f.token, "upstream-token-file", "", "`file` that holds an access token of the upstream")
	flags.BoolVar(&f.none, "no-credentials", false, "remove the link's credentials")
}

// read returns nil if the credentials are to stay as they are.
func (f *upstreamFlags) read() (*pb.LinkCredentials, error) {
	var err error
	contents := func(path string) (text string) {
		if path != "" && err == nil {
			if text, err = textfile.Read(path); err == nil && strings.TrimSpace(text) == "" {
				err = fmt.Errorf("%s is empty", path)
			}
		}
		return text
	}
	files := f.files.Or(f.dir)
	c := &pb.LinkCredentials{Tls: f.tls, CaPem: contents(files.CA), CertificatePem: contents(files.Cert), KeyPem: contents(files.Key), Token: contents(f.token)}
	switch some := proto.Size(c) > 0; {
	case some && f.none:
		return nil, errors.New("--no-credentials contradicts the credentials that are given")
	case some || f.none:
		return c, err
	}
	return nil, err
}

func removeLink(s *session, args []string) error {
	answer, err := s.admin.RemoveLink(s.ctx, &pb.RemoveLinkRequest{Name: args[0]})
	if err != nil {
		return err
	}
	return s.say(answer, "Link %s is removed, with its mirror.", args[0])
}

func translateCursor(s *session, args []string) error {
	answer, err := s.cluster.TranslateCursor(s.ctx, &pb.TranslateCursorRequest{Link: args[0], Cursor: args[1]})
	if err != nil {
		return err
	}
	if answer.Checkpoint == nil {
		note("No checkpoint is old enough, so this cursor leads to a reset.")
	}
	return s.say(answer, "%s", answer.Cursor)
}
