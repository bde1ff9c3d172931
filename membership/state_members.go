package membership

import (
	"iter"
	"strings"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

type memberRecord struct {
	member *pb.Member
	// keys and owner are nil until the member has an item.
	keys       *btree.Set[string]
	owner      *owner
	generation uint64
	rolesHeld  int
}

func (r memberRecord) itemCount() int {
	if r.keys == nil {
		return 0
	}
	return r.keys.Len()
}

// Counts holds the number of members in each state, indexed by state.
type Counts [pb.MemberState_MEMBER_STATE_LEFT + 1]uint32

// Live reports whether the member's epoch is running: it is alive or suspect. Nil is not live.
func Live(m *pb.Member) bool {
	return m.GetState() == pb.MemberState_MEMBER_STATE_ALIVE || m.GetState() == pb.MemberState_MEMBER_STATE_SUSPECT
}

// Routable reports whether the member is alive and ready, and neither draining nor evicted.
func Routable(m *pb.Member) bool {
	return m.GetState() == pb.MemberState_MEMBER_STATE_ALIVE && m.Ready && !m.Draining && !m.Evicted
}

// Offers reports whether the member's items count as served, rather than only retained.
func Offers(m *pb.Member) bool { return Live(m) && !m.ItemsDormant }

// StateName is the state as people write it, such as "alive".
func StateName(state pb.MemberState) string {
	return strings.ToLower(strings.TrimPrefix(state.String(), "MEMBER_STATE_"))
}

// Member returns the member's record as the feed carries it, or nil.
func (s *State) Member(id string) *pb.Member {
	record, _ := s.members.Get(id)
	return record.member
}

// MemberCount includes the retained dead and departed.
func (s *State) MemberCount() int { return s.members.Len() }

// Members yields the members of a group, or all if it is empty, in order of id from the id "from" on.
func (s *State) Members(group, from string) iter.Seq[*pb.Member] {
	if group == "" {
		return s.membersOf(nil, from)
	}
	return s.membersOf([]string{group}, from)
}

// membersOf is Members for any of several groups, or for all if there are none.
func (s *State) membersOf(groups []string, from string) iter.Seq[*pb.Member] {
	return func(yield func(*pb.Member) bool) {
		if len(groups) == 0 {
			s.members.Ascend(from, func(_ string, r memberRecord) bool { return yield(r.member) })
			return
		}
		for id := range s.membersByGroup.names(from, groups...) {
			if !yield(s.Member(id)) {
				return
			}
		}
	}
}

// Groups yields each group with its members' counts, in order of name.
func (s *State) Groups() iter.Seq2[string, Counts] {
	return func(yield func(string, Counts) bool) { s.counts.Scan(yield) }
}

// Describe returns a copy of a member of this state, as reads show it: with its counts, and the
// last-heard time that the latest digest implies.
func (s *State) Describe(m *pb.Member) *pb.Member {
	record, _ := s.members.Get(m.Id)
	shown := copyMember(m)
	shown.ItemCount, shown.RolesHeld = uint32(record.itemCount()), uint32(record.rolesHeld)
	shown.LastHeard = s.lastHeard(m)
	return shown
}

func (s *State) lastHeard(m *pb.Member) *timestamppb.Timestamp {
	if s.heardAt == nil || m.State != pb.MemberState_MEMBER_STATE_ALIVE || s.late[m.Id] != nil {
		return m.LastHeard
	}
	if bound := s.heardAt.AsTime().Add(-onSchedule(m.HeartbeatInterval.AsDuration())); bound.After(m.LastHeard.AsTime()) {
		return timestamppb.New(bound)
	}
	return m.LastHeard
}

// putMember returns the record that the member had, or nil.
func (s *State) putMember(m *pb.Member) (old *pb.Member) {
	record, existed := s.members.Get(m.Id)
	old = record.member
	if existed && record.member.Group != m.Group {
		s.removeMember(m.Id)
		record, existed = memberRecord{}, false
	}
	if existed {
		s.count(record.member, -1)
	} else {
		s.membersByGroup.Set(listing{m.Group, m.Id})
	}
	s.count(m, 1)
	record.member = m
	s.members.Set(m.Id, record)
	return old
}

func (s *State) removeMember(id string) {
	record, existed := s.members.Delete(id)
	if !existed {
		return
	}
	s.clearItems(&record)
	s.count(record.member, -1)
	s.membersByGroup.Delete(listing{record.member.Group, id})
}

// count adds a member to the totals, or takes it out of them.
func (s *State) count(m *pb.Member, sign int) {
	s.bytes += sign * memberBytes(m)
	s.countAbsence(m, sign)
	counts, _ := s.counts.Get(m.Group)
	slot := m.State
	if slot < 0 || int(slot) >= len(counts) { // A state of a later release.
		slot = pb.MemberState_MEMBER_STATE_UNSPECIFIED
	}
	if counts[slot] += uint32(sign); counts == (Counts{}) {
		s.counts.Delete(m.Group)
	} else {
		s.counts.Set(m.Group, counts)
	}
}

func memberBytes(m *pb.Member) int {
	bytes := overheadBytes + len(m.Id) + len(m.Address) + len(m.Group) + positionBytes(m.Positions)
	for name, value := range m.Labels {
		bytes += len(name) + len(value)
	}
	return bytes
}

func positionBytes(positions map[string]int64) (bytes int) {
	for name := range positions {
		bytes += len(name) + 16
	}
	return bytes
}

func (s *State) applyDigest(d *pb.HeartbeatDigest) {
	s.heardAt, s.late = d.Time, make(map[string]*pb.Heard, len(d.Late))
	for _, h := range d.Late {
		s.late[h.MemberId] = h
		s.applyHeard(h)
	}
	for _, h := range d.Moved {
		s.applyHeard(h)
	}
}

func (s *State) applyHeard(h *pb.Heard) {
	m := s.Member(h.MemberId)
	if !Live(m) || m.Epoch != h.Epoch || h.LastHeard == nil && h.Positions == nil {
		return
	}
	m = copyMember(m)
	if h.LastHeard != nil {
		m.LastHeard = h.LastHeard
	}
	if h.Positions != nil {
		m.Positions = h.Positions
	}
	s.putMember(m)
}

// copyMember shares the maps and times, which are never modified.
func copyMember(m *pb.Member) *pb.Member {
	return &pb.Member{
		Id: m.Id, Address: m.Address, Group: m.Group, Labels: m.Labels, State: m.State,
		Ready: m.Ready, Draining: m.Draining, Evicted: m.Evicted, Epoch: m.Epoch, Reason: m.Reason,
		LastHeard: m.LastHeard, Positions: m.Positions, SessionTimeout: m.SessionTimeout,
		HeartbeatInterval: m.HeartbeatInterval, StateSince: m.StateSince, Flaps: m.Flaps, ItemsDormant: m.ItemsDormant,
	}
}
