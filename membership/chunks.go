package membership

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync"

	"google.golang.org/protobuf/proto"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// chunkBytes is the size at which a chunk of a state takes nothing more.
const chunkBytes = 256 << 10

// A Place is where the next chunk of a state begins. The zero Place is the beginning.
type Place struct {
	// Section also counts, in multiples of perPart, the mirrors and stages that have been begun.
	Section       uint32
	Key, MemberID string
}

// Heartbeats come first so that they touch no member: the members' records already show them.
const (
	sectionHeartbeats = iota
	sectionMembers
	sectionItems
	sectionRoles
	sectionEvents
	sectionTokens
	sectionEnd
)

const perPart = 1 << 8

// Done reports whether the state has been handed out whole.
func (p Place) Done() bool { return p.Section%perPart >= sectionEnd }

// Chunk returns the next part of what the filter chooses, and the place after it. Applying all
// chunks to an empty State gives that part of s. Places mean something only for one frozen State.
func (s *State) Chunk(f Filter, at Place) (*pb.Change, Place) {
	switch {
	case f.Link != "":
		return s.mirrorChunk(f, at)
	case at.Section >= perPart:
		return s.linksChunk(at)
	}
	chunk, next := s.ownChunk(f, at)
	if next.Done() && f.Kinds&KindLinks != 0 && len(s.links) > 0 {
		next = Place{Section: perPart}
	}
	return chunk, next
}

func (s *State) ownChunk(f Filter, at Place) (*pb.Change, Place) {
	c := chunker{state: s, filter: f, change: &pb.Change{Revision: s.revision}}
	sections := [sectionEnd]struct {
		kind Kinds
		fill func(Place)
	}{{KindHeartbeats, c.heartbeats}, {KindMembers, c.members}, {KindItems, c.items}, {KindRoles, c.roles}, {KindEvents, c.events}, {KindTokens, c.tokens}}
	for ; !at.Done(); at = (Place{Section: at.Section + 1}) {
		if section := sections[at.Section]; f.Kinds&section.kind != 0 {
			section.fill(at)
		}
		if c.stopped != nil {
			return c.change, Place{at.Section, c.stopped.Key, c.stopped.MemberID}
		}
		if c.change.Heartbeats != nil { // Within one change, a digest would apply after the members.
			return c.change, Place{Section: sectionMembers}
		}
	}
	return c.change, at
}

// Chunks yields all chunks of what the filter chooses; there is at least one.
func (s *State) Chunks(f Filter) iter.Seq[*pb.Change] {
	return func(yield func(*pb.Change) bool) {
		for at := (Place{}); !at.Done(); {
			var chunk *pb.Change
			if chunk, at = s.Chunk(f, at); !yield(chunk) {
				return
			}
		}
	}
}

type chunker struct {
	state   *State
	filter  Filter
	change  *pb.Change
	bytes   int
	stopped *Place
}

// room reports whether the chunk takes another entry, and otherwise notes that entry's place.
func (c *chunker) room(bytes int, key, memberID string) bool {
	if c.bytes >= chunkBytes {
		c.stopped = &Place{Key: key, MemberID: memberID}
		return false
	}
	c.bytes += bytes
	return true
}

func (c *chunker) heartbeats(Place) {
	if c.state.heardAt == nil {
		return
	}
	digest := &pb.HeartbeatDigest{Time: c.state.heardAt}
	for _, id := range slices.Sorted(maps.Keys(c.state.late)) {
		if h := c.state.late[id]; c.filter.HasGroup(h.Group) {
			digest.Late = append(digest.Late, &pb.Heard{MemberId: id, Group: h.Group})
		}
	}
	c.change.Heartbeats = digest
}

func (c *chunker) members(at Place) {
	for m := range c.state.membersOf(c.filter.Groups, at.MemberID) {
		if !c.room(memberBytes(m)+len(m.Reason), "", m.Id) {
			return
		}
		c.change.Members = append(c.change.Members, m)
	}
}

// spareItems holds the items of chunks that have been recycled.
var spareItems sync.Pool

// Recycle lets later chunks use the memory of one that Chunk returned, which may be nil and must not
// be used again. Without it, handing out a large state would keep the collector busy.
func Recycle(chunk *pb.Change) {
	if items := chunk.GetItems(); items != nil {
		spareItems.Put(items)
	}
}

// moreItems returns the list with blank items between its length and its capacity.
func moreItems(list []*pb.Item) []*pb.Item {
	list = slices.Grow(list, 1+len(list)/2)
	blank := make([]pb.Item, cap(list)-len(list))
	for i := range blank {
		list[:cap(list)][len(list)+i] = &blank[i]
	}
	return list
}

func (c *chunker) items(at Place) {
	var put []*pb.Item
	if spare, ok := spareItems.Get().(*pb.ItemChange); ok {
		put = spare.Put[:0]
	}
	add := func(it Item) bool {
		if !c.room(len(it.Key)+len(it.Value)+len(it.MemberID)+8, it.Key, it.MemberID) {
			return false
		}
		if len(put) == cap(put) {
			put = moreItems(put)
		}
		put = put[:len(put)+1]
		wire := put[len(put)-1]
		wire.Key, wire.Value, wire.MemberId = it.Key, it.Value, it.MemberID
		return true
	}
	if c.fewItems() {
		c.itemsByMember(at, add)
	} else {
		c.state.scanItems(c.filter.Prefix, Item{Key: at.Key, MemberID: at.MemberID}, func(it item) bool {
			return !c.filter.HasGroup(it.owner.group) || add(it.public())
		})
	}
	if len(put) > 0 {
		c.change.Items = &pb.ItemChange{Put: put}
	}
}

// fewItems reports whether the filter's groups have so small a share of the items that looking
// them up member by member beats passing over all the others.
func (c *chunker) fewItems() bool {
	if len(c.filter.Groups) == 0 {
		return false
	}
	const lookupCost = 16 // In items passed over.
	budget := c.state.ItemCount() / lookupCost
	for _, group := range c.filter.Groups {
		for m := range c.state.Members(group, "") {
			record, _ := c.state.members.Get(m.Id)
			if budget -= 1 + record.itemCount(); budget < 0 {
				return false
			}
		}
	}
	return true
}

func (c *chunker) itemsByMember(at Place, add func(Item) bool) {
	for m := range c.state.membersOf(c.filter.Groups, at.MemberID) {
		for it := range c.state.ItemsOf(m.Id, c.filter.Prefix, at.Key) {
			if !add(it) {
				return
			}
		}
		at.Key = ""
	}
}

func (c *chunker) roles(at Place) {
	c.state.scanRoles(c.filter, at.Key, func(r roleRecord) bool {
		if !c.room(proto.Size(r.role)+len(r.data), r.role.Name, "") {
			return false
		}
		c.change.Roles = append(c.change.Roles, r.role)
		if r.data != "" {
			c.change.RoleData = append(c.change.RoleData, &pb.RoleData{Role: r.role.Name, Data: r.data})
		}
		return true
	})
}

func (c *chunker) events(at Place) {
	from, _ := strconv.Atoi(at.Key) // No key means the first event.
	for i, e := range c.state.events {
		if i < from || !c.filter.HasGroup(e.Group) {
			continue
		}
		if !c.room(overheadBytes+len(e.Reason)+len(e.MemberId)+len(e.Role), strconv.Itoa(i), "") {
			return
		}
		c.change.Events = append(c.change.Events, e)
	}
}
