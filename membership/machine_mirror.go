package membership

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// mirror applies a batch whole or not at all. Each of the upstream's changes takes a revision.
func (m *Machine) mirror(l Link, clusterID string, b *storepb.MirrorBatch) *fault.Error {
	staging, staged := b.Staging, b.Staging != pb.Staging_STAGING_UNSPECIFIED || b.StagedBatches > 0
	switch {
	case b.After != l.Progress.GetCursor(),
		b.StagedBatches > 0 && (l.stage == nil || b.StagedBatches != l.Progress.GetStagedBatches()),
		b.After == "" && b.StagedBatches == 0 && staging != pb.Staging_STAGING_BEGIN_EMPTY,
		!staged && b.Cursor == "":
		return fault.Conflict.Errorf("the batch does not continue from where link %q stands", l.Record.Name)
	case !staged && l.stage != nil:
		staging = pb.Staging_STAGING_DROP // An earlier leader left it.
	}
	if err := m.roomForBatch(l, staging, b); err != nil {
		return err
	}
	steps := max(len(b.Changes), 1)
	for i := range steps {
		c := &pb.LinkChange{Name: l.Record.Name}
		if i == 0 {
			c.Staging = staging
		}
		if i < len(b.Changes) {
			c.Change = mirrored(b.Changes[i], m.step().Revision)
			if !staged {
				c.Change.Withdrawals = m.state.Link(c.Name).Mirror.withdrawals(c.Change)
				c.Progress = &pb.LinkProgress{Cursor: b.After, UpstreamRevision: c.Change.UpstreamRevision}
			}
		}
		switch {
		case i < steps-1:
		case b.Cursor == "":
			c.Progress = &pb.LinkProgress{Cursor: b.After, UpstreamRevision: l.Progress.GetUpstreamRevision(), StagedBatches: b.StagedBatches + 1}
		default:
			if c.Progress = (&pb.LinkProgress{Cursor: b.Cursor, UpstreamRevision: b.UpstreamRevision}); staged {
				c.Complete, c.Link = true, reloaded(l.Record, clusterID, b, m.step().Revision)
			}
		}
		m.changeLink(c)
		m.endStep()
	}
	return nil
}

// mirrored returns an upstream's change as this cluster's. It takes only the upstream's own
// members, items and roles, which is why links in both directions make no loop.
func mirrored(c *pb.Change, revision uint64) *pb.Change {
	if id := c.Items.GetMemberId(); id != "" {
		for _, it := range c.Items.Put {
			it.MemberId = id
		}
	}
	return &pb.Change{Revision: revision, UpstreamRevision: c.Revision, Time: c.Time, RemovedMembers: c.RemovedMembers,
		Members: c.Members, Items: c.Items, RemovedRoles: c.RemovedRoles, Roles: c.Roles, RoleData: c.RoleData}
}

// withdrawals finds the candidacies that a change will end. A filtered feed does not carry them.
func (s *State) withdrawals(c *pb.Change) (ended []*pb.Withdrawal) {
	compare := func(name string, next *pb.Role) {
		old, _ := s.roles.Get(name)
		for _, candidate := range old.role.GetCandidates() {
			if Candidacy(next, candidate.MemberId) == nil {
				ended = append(ended, &pb.Withdrawal{Role: name, MemberId: candidate.MemberId})
			}
		}
	}
	for _, name := range c.RemovedRoles {
		compare(name, nil)
	}
	for _, role := range c.Roles {
		compare(role.Name, role)
	}
	return ended
}

// reloaded returns the link's record once a stage has replaced its mirror. No reader can follow
// the mirror across that, so earlier checkpoints are of no more use.
func reloaded(old *pb.Link, clusterID string, b *storepb.MirrorBatch, revision uint64) *pb.Link {
	next := proto.CloneOf(old)
	next.UpstreamClusterId, next.ResetRevision = cmp.Or(next.UpstreamClusterId, clusterID), revision
	if b.After == "" {
		next.LoadedRevision = revision
	}
	if next.Checkpoints {
		next.KeptCheckpoints = []*pb.Checkpoint{{UpstreamRevision: b.UpstreamRevision, Revision: revision}}
	}
	return next
}

// roomForBatch refuses a batch that grows a full cluster. Only near a limit does it try the batch
// out on a copy.
func (m *Machine) roomForBatch(l Link, staging pb.Staging, b *storepb.MirrorBatch) *fault.Error {
	var most Usage
	for _, c := range b.Changes {
		most.Members, most.Items = most.Members+len(c.Members), most.Items+len(c.Items.GetPut())
	}
	// Nothing that counts for overheadBytes is encoded in less than one.
	if m.grows(most.Members, most.Items, overheadBytes*proto.Size(b)) == nil {
		return nil
	}
	before := l.usage()
	l.Mirror, l.stage = l.Mirror.fork(), l.stage.fork()
	l.restage(staging)
	for _, c := range b.Changes {
		l.target().Apply(mirrored(c, 0))
	}
	after := l.usage()
	return m.grows(after.Members-before.Members, after.Items-before.Items, after.Bytes-before.Bytes)
}
