package membership

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A cluster has at most MaxLinks links, whose intervals have these defaults.
const (
	MaxLinks                  = 32
	DefaultLinkHeartbeat      = time.Second
	DefaultCheckpointInterval = time.Minute
)

var linkName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// CheckLinkName refuses a name that could not stand as it is in a path, a label or a command line.
func CheckLinkName(name string) error {
	if !linkName.MatchString(name) {
		return fault.Invalid.Errorf("%.80q is not a link's name; use up to 63 letters, digits, dots, dashes and underscores, and begin with a letter or digit", name)
	}
	return nil
}

// LinkStateName is the state as people write it, such as "stale".
func LinkStateName(state pb.LinkState) string {
	return strings.ToLower(strings.TrimPrefix(state.String(), "LINK_STATE_"))
}

// LinkCredentials returns a link's credentials, or nil. They are in no State, and so in no feed.
func (m *Machine) LinkCredentials(name string) *pb.LinkCredentials {
	credentials, _ := m.credentials.Get(name)
	return credentials
}

// PlanLink returns the settings and credentials that a link would have after the request.
func (m *Machine) PlanLink(r *pb.SetLinkRequest) (*pb.Link, *pb.LinkCredentials, *fault.Error) {
	old, credentials := m.state.Link(r.Name).Record, m.LinkCredentials(r.Name)
	next := proto.CloneOf(old)
	switch {
	case old == nil && r.Upstream == "":
		return nil, nil, fault.Invalid.Errorf("there is no link %q yet, and a new one needs its upstream: host:port,...", r.Name)
	case old == nil && len(m.state.links) >= MaxLinks:
		return nil, nil, fault.Full.Errorf("the cluster has %d links, which is the limit; remove one", MaxLinks)
	case old == nil:
		next = &pb.Link{Name: r.Name, Mirror: true, Heartbeats: true, Checkpoints: true,
			HeartbeatInterval: durationpb.New(DefaultLinkHeartbeat), CheckpointInterval: durationpb.New(DefaultCheckpointInterval)}
	case r.Upstream != "" && r.Upstream != old.Upstream && r.Credentials == nil && (old.HasToken || old.HasCertificate):
		// Otherwise whoever may change a link could have its secrets sent to a host of their choice.
		return nil, nil, fault.Invalid.Errorf("link %q has credentials, which are sent only to the upstream that they were given for; give them again with the new one", r.Name)
	}
	next.Upstream, next.UpstreamClusterId = cmp.Or(r.Upstream, next.Upstream), cmp.Or(r.UpstreamClusterId, next.UpstreamClusterId)
	if r.AllGroups || len(r.Groups) > 0 {
		next.Groups = r.Groups
	}
	next.Mirror, next.Heartbeats, next.Checkpoints = *cmp.Or(r.Mirror, &next.Mirror), *cmp.Or(r.Heartbeats, &next.Heartbeats), *cmp.Or(r.Checkpoints, &next.Checkpoints)
	next.HeartbeatInterval, next.CheckpointInterval = cmp.Or(r.HeartbeatInterval, next.HeartbeatInterval), cmp.Or(r.CheckpointInterval, next.CheckpointInterval)
	if credentials = cmp.Or(r.Credentials, credentials); proto.Size(credentials) == 0 {
		credentials = nil
	}
	next.Tls, next.HasCertificate, next.HasToken = credentials.GetTls(), credentials.GetKeyPem() != "", credentials.GetToken() != ""
	return next, credentials, nil
}

func (m *Machine) setLink(r *pb.SetLinkRequest) *fault.Error {
	next, credentials, err := m.PlanLink(r)
	old := m.state.Link(r.Name)
	if err != nil || proto.Equal(next, old.Record) && proto.Equal(credentials, m.LinkCredentials(r.Name)) {
		return err
	}
	if m.credentials.Delete(r.Name); credentials != nil {
		m.credentials.Set(r.Name, credentials)
	}
	progress := &pb.LinkProgress{Cursor: old.Progress.GetCursor(), UpstreamRevision: old.Progress.GetUpstreamRevision()}
	switch {
	case next.UpstreamClusterId != old.Record.GetUpstreamClusterId():
		progress, next.LoadedRevision, next.ResetRevision, next.LastHeartbeat = &pb.LinkProgress{}, 0, 0, nil
	case next.Upstream != old.Record.GetUpstream() || !slices.Equal(next.Groups, old.Record.GetGroups()):
		progress.Cursor = "" // Readers keep the old mirror until the new one is whole.
	}
	next.SettingsRevision = m.step().Revision
	if !next.Checkpoints || progress.Cursor == "" {
		next.KeptCheckpoints = nil
	} else {
		next.KeptCheckpoints = AddCheckpoint(next.KeptCheckpoints, &pb.Checkpoint{UpstreamRevision: progress.UpstreamRevision, Revision: next.SettingsRevision})
	}
	next.MirrorCondition, next.HeartbeatCondition = firstCondition(next.Mirror), firstCondition(next.Heartbeats)
	sumUp(next)
	m.changeLink(&pb.LinkChange{Name: r.Name, Link: next, Staging: pb.Staging_STAGING_DROP, Progress: progress})
	m.event(pb.EventKind_EVENT_KIND_LINK, nil, "", fmt.Sprintf("link %s was set: upstream %s, mirror %t, heartbeats %t, checkpoints %t",
		r.Name, next.Upstream, next.Mirror, next.Heartbeats, next.Checkpoints))
	return nil
}

func firstCondition(on bool) *pb.LinkCondition {
	if on {
		return &pb.LinkCondition{State: pb.LinkState_LINK_STATE_STARTING}
	}
	return &pb.LinkCondition{State: pb.LinkState_LINK_STATE_OFF}
}

func sumUp(l *pb.Link) {
	worst := l.MirrorCondition
	if l.HeartbeatCondition.GetState() >= worst.GetState() {
		worst = l.HeartbeatCondition
	}
	l.State, l.Reason = worst.GetState(), worst.GetReason()
}

func (m *Machine) removeLink(name string) *fault.Error {
	if m.state.Link(name).Record == nil {
		return NoLink(name)
	}
	m.credentials.Delete(name)
	m.changeLink(&pb.LinkChange{Name: name, Removed: true})
	m.event(pb.EventKind_EVENT_KIND_LINK, nil, "", fmt.Sprintf("link %s was removed", name))
	return nil
}

func (m *Machine) changeLink(c *pb.LinkChange) {
	m.step().Link = c
	m.state.changeLink(c)
}

func (m *Machine) linkWork(w *storepb.LinkWork) *fault.Error {
	l := m.state.Link(w.Name)
	if l.Record == nil || l.Record.SettingsRevision != w.SettingsRevision {
		return fault.Conflict.Errorf("the settings of link %q have changed", w.Name)
	}
	if pinned := l.Record.UpstreamClusterId; pinned != "" && w.UpstreamClusterId != "" && pinned != w.UpstreamClusterId {
		return fault.WrongCluster.Errorf("the upstream is cluster %s, not %s as before", w.UpstreamClusterId, pinned)
	}
	if batch := w.GetBatch(); batch != nil {
		return m.mirror(l, w.UpstreamClusterId, batch)
	}
	next := proto.CloneOf(l.Record)
	c := &pb.LinkChange{Name: w.Name, Link: next}
	next.UpstreamClusterId = cmp.Or(next.UpstreamClusterId, w.UpstreamClusterId)
	switch work := w.Work.(type) {
	case *storepb.LinkWork_MirrorCondition:
		// A task that has given up begins again from the cursor, and its stage would only take up room.
		next.MirrorCondition, c.Staging = work.MirrorCondition, pb.Staging_STAGING_DROP
	case *storepb.LinkWork_HeartbeatCondition:
		next.HeartbeatCondition = work.HeartbeatCondition
	case *storepb.LinkWork_Heartbeat:
		next.LastHeartbeat, next.HeartbeatCondition = work.Heartbeat, &pb.LinkCondition{State: pb.LinkState_LINK_STATE_LIVE}
	case *storepb.LinkWork_Checkpoint:
		if l.Progress.GetCursor() != "" {
			next.KeptCheckpoints = AddCheckpoint(next.KeptCheckpoints, &pb.Checkpoint{UpstreamRevision: l.Progress.UpstreamRevision, Revision: m.state.revision})
		}
	}
	sumUp(next)
	if m.changeLink(c); next.State != l.Record.State {
		m.event(pb.EventKind_EVENT_KIND_LINK, nil, "", strings.TrimSuffix(fmt.Sprintf("link %s is %s: %s", w.Name, LinkStateName(next.State), next.Reason), ": "))
	}
	return nil
}
