package membership

import (
	"iter"
	"slices"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// MaxEvents is how many recent events a State keeps.
const MaxEvents = 10_000

// overheadBytes is what a member, item, role or candidate counts for besides its text.
const overheadBytes = 64

// A State is the record at one revision.
type State struct {
	revision uint64
	// generation rises at each Freeze. A member's keys of an earlier generation are shared.
	generation uint64
	bytes      int

	members *btree.Map[string, memberRecord]
	counts  *btree.Map[string, Counts]
	absent  *btree.BTreeG[absence]
	items   *btree.BTreeG[item]
	roles   *btree.Map[string, roleRecord]

	membersByGroup, rolesByGroup, rolesByCandidate index

	// events only grows at its end and shrinks at its start, so frozen states can share it.
	events []*pb.Event
	// tokens is in order of name. It is replaced and never modified, so frozen states can share it.
	tokens []*pb.AccessToken

	// The latest heartbeat digest, without its positions.
	heardAt *timestamppb.Timestamp
	late    map[string]*pb.Heard

	// links is sorted by name, and replaced rather than modified once a frozen state shares it.
	links           []Link
	linksGeneration uint64
}

// NewState returns an empty record at revision 0.
func NewState() *State {
	return &State{
		members: new(btree.Map[string, memberRecord]),
		counts:  new(btree.Map[string, Counts]),
		absent:  btree.NewBTreeGOptions(absence.less, btree.Options{NoLocks: true}),
		items:   btree.NewBTreeGOptions(item.less, btree.Options{NoLocks: true}),
		roles:   new(btree.Map[string, roleRecord]),

		membersByGroup: newIndex(), rolesByGroup: newIndex(), rolesByCandidate: newIndex(),
	}
}

// Freeze returns, in constant time, a read-only copy that later changes do not touch. It counts
// as a write to s.
func (s *State) Freeze() *State {
	frozen := *s
	frozen.members, frozen.counts = s.members.Copy(), s.counts.Copy()
	frozen.absent, frozen.items, frozen.roles = s.absent.Copy(), s.items.Copy(), s.roles.Copy()
	frozen.membersByGroup, frozen.rolesByGroup, frozen.rolesByCandidate = s.membersByGroup.copy(), s.rolesByGroup.copy(), s.rolesByCandidate.copy()
	s.generation++
	return &frozen
}

// Revision is the number of the last change applied.
func (s *State) Revision() uint64 { return s.revision }

// Bytes is the size of the record, without its mirrors, as it counts against the limit on replicated state.
func (s *State) Bytes() int { return s.bytes }

// Advance raises the revision, for a reader whose filter hid the changes up to it.
func (s *State) Advance(revision uint64) { s.revision = max(s.revision, revision) }

// Apply makes a change of the feed, or a chunk of a reset, part of the state.
func (s *State) Apply(c *pb.Change) {
	s.Advance(c.Revision)
	for _, gone := range c.RemovedMembers {
		s.removeMember(gone.Id)
	}
	for _, m := range c.Members {
		s.putMember(m)
	}
	if c.Items != nil {
		s.changeItems(c.Items)
	}
	for _, name := range c.RemovedRoles {
		s.removeRole(name)
	}
	for _, r := range c.Roles {
		s.putRole(r)
	}
	for _, d := range c.RoleData {
		s.putRoleData(d)
	}
	if c.Heartbeats != nil {
		s.applyDigest(c.Heartbeats)
	}
	s.addEvents(c.Events...)
	if c.Link != nil {
		s.changeLink(c.Link)
	}
	s.changeTokens(c.RevokedTokens, c.Tokens)
}

func (s *State) addEvents(events ...*pb.Event) {
	s.events = append(s.events, events...)
	s.events = s.events[max(0, len(s.events)-MaxEvents):]
}

// Events yields the recent events with their places in the list, which a frozen State keeps.
func (s *State) Events(newestFirst bool) iter.Seq2[int, *pb.Event] {
	if newestFirst {
		return slices.Backward(s.events)
	}
	return slices.All(s.events)
}
