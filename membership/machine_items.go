package membership

import (
	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func (m *Machine) announce(member *pb.Member, r *pb.AnnounceRequest) Result {
	if member.Evicted {
		return Result{Err: evicted(member.Id)}
	}
	restored := member.ItemsDormant && r.Digest != "" && r.Digest == Digest(m.state.ItemsOf(member.Id, "", ""))
	change := &pb.ItemChange{MemberId: member.Id, Group: member.Group, Cleared: member.ItemsDormant && !restored, Drop: r.Drop, Put: r.Put}
	if err := m.roomFor(change); err != nil {
		return Result{Err: err}
	}
	if member.ItemsDormant {
		member = copyMember(member)
		member.ItemsDormant = false
		m.setMember(member)
	}
	if change.Cleared || len(change.Drop)+len(change.Put) > 0 {
		for _, it := range change.Put {
			it.MemberId = member.Id
		}
		m.step().Items = change
		m.state.changeItems(change)
	}
	return Result{Restored: restored}
}

// roomFor refuses an item change that grows a full cluster. Only near a limit does it look up what
// the change replaces and drops.
func (m *Machine) roomFor(c *pb.ItemChange) *fault.Error {
	const absent = 0
	size := func(key, value string) int { return overheadBytes + len(key) + len(value) }
	bytes := 0
	for _, it := range c.Put {
		bytes += size(it.Key, it.Value)
	}
	if m.grows(0, len(c.Put), bytes) == nil {
		return nil
	}

	after := map[string]int{}
	if c.Cleared {
		for it := range m.state.ItemsOf(c.MemberId, "", "") {
			after[it.Key] = absent
		}
	}
	for _, key := range c.Drop {
		after[key] = absent
	}
	for _, it := range c.Put {
		after[it.Key] = size(it.Key, it.Value)
	}
	items, bytes := 0, 0
	holder := &newOwner(c.MemberId, c.Group).blank
	for key, next := range after {
		if old, had := m.state.items.Get(item{key, holder}); had {
			items, bytes = items-1, bytes-old.bytes()
		}
		if next != absent {
			items, bytes = items+1, bytes+next
		}
	}
	return m.grows(0, items, bytes)
}
