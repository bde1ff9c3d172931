package membership

import (
	"iter"

	"google.golang.org/protobuf/proto"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// diffItems is how many items one change of a difference holds at most.
const diffItems = 4096

// Diff yields changes that turn the members, items and roles of one frozen state into those of
// another, and names nothing that is the same in both. All that is added comes before anything
// that is taken away, so an item that moved is never missing in between.
func Diff(old, next *State) iter.Seq[*pb.Change] {
	return func(yield func(*pb.Change) bool) {
		emit := func(c *pb.Change) bool {
			c.Revision = next.revision
			return KindsOf(c) == 0 || yield(c)
		}
		// kept returns the old items of a member that has them still, to compare with.
		kept := func(m *pb.Member) iter.Seq[Item] {
			if old.Member(m.Id).GetGroup() != m.Group {
				return func(func(Item) bool) {}
			}
			return old.ItemsOf(m.Id, "", "")
		}
		// A member that stops offering its items takes them away, and so comes after the others.
		for _, withdrawing := range []bool{false, true} {
			for m := range next.Members("", "") {
				was := old.Member(m.Id)
				if withdrawing != (Offers(was) && (!Offers(m) || was.Group != m.Group)) {
					continue
				}
				if !emit(memberDiff(was, m)) || !itemDiff(m, next.ItemsOf(m.Id, "", ""), old, false, emit) {
					return
				}
			}
		}
		for m := range next.Members("", "") {
			if !itemDiff(m, kept(m), next, true, emit) {
				return
			}
		}
		for m := range old.Members("", "") {
			if next.Member(m.Id) == nil && !emit(&pb.Change{RemovedMembers: []*pb.RemovedMember{{Id: m.Id, Group: m.Group}}}) {
				return
			}
		}
		roleDiff(old, next, emit)
	}
}

func memberDiff(old, next *pb.Member) *pb.Change {
	c := &pb.Change{}
	if old != nil && old.Group != next.Group {
		c.RemovedMembers = []*pb.RemovedMember{{Id: old.Id, Group: old.Group}}
	}
	if !proto.Equal(old, next) {
		c.Members = []*pb.Member{next}
	}
	return c
}

// itemDiff emits those of the member's items that the other state lacks: as drops, or else as
// puts, for which a different value counts too.
func itemDiff(m *pb.Member, items iter.Seq[Item], other *State, drops bool, emit func(*pb.Change) bool) bool {
	record, _ := other.members.Get(m.Id)
	shared := record.owner != nil && record.member.Group == m.Group
	c := &pb.ItemChange{MemberId: m.Id, Group: m.Group}
	flush := func() bool {
		full := c
		c = &pb.ItemChange{MemberId: m.Id, Group: m.Group}
		return len(full.Put)+len(full.Drop) == 0 || emit(&pb.Change{Items: full})
	}
	for it := range items {
		var twin item
		if shared {
			twin, _ = other.items.Get(item{it.Key, &record.owner.blank})
		}
		switch {
		case drops && twin.holding == nil:
			c.Drop = append(c.Drop, it.Key)
		case !drops && (twin.holding == nil || twin.value != it.Value):
			c.Put = append(c.Put, it.Proto())
		}
		if len(c.Put)+len(c.Drop) == diffItems && !flush() {
			return false
		}
	}
	return flush()
}

func roleDiff(old, next *State, emit func(*pb.Change) bool) {
	going := true
	next.roles.Scan(func(name string, r roleRecord) bool {
		was, _ := old.roles.Get(name)
		if was.data != r.data {
			going = emit(&pb.Change{Roles: []*pb.Role{r.role}, RoleData: []*pb.RoleData{{Role: name, Data: r.data}}})
		} else if !proto.Equal(was.role, r.role) {
			going = emit(&pb.Change{Roles: []*pb.Role{r.role}})
		}
		return going
	})
	old.roles.Scan(func(name string, _ roleRecord) bool {
		_, stays := next.roles.Get(name)
		going = going && (stays || emit(&pb.Change{RemovedRoles: []string{name}}))
		return going
	})
}
