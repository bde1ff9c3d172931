package membership

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A Link is a link's record with its mirror. The zero Link stands for none.
type Link struct {
	Record   *pb.Link
	Progress *pb.LinkProgress
	// Mirror is nil until the upstream's record has been loaded whole.
	Mirror *State

	stage *State
	// generation is the owning State's when Mirror and stage were last shared with no other.
	generation uint64
}

// Stale reports whether nothing is keeping the mirror current.
func (l Link) Stale() bool {
	return l.Record.GetMirrorCondition().GetState() != pb.LinkState_LINK_STATE_LIVE
}

// Describe returns a copy of the record as reads show it.
func (l Link) Describe() *pb.Link {
	shown := proto.CloneOf(l.Record)
	if m := l.Mirror; m != nil {
		shown.UpstreamRevision = l.Progress.GetUpstreamRevision()
		shown.Members, shown.Items, shown.Roles = uint64(m.MemberCount()), uint64(m.ItemCount()), uint64(m.RoleCount())
	}
	shown.StagedItems = uint64(l.stage.Usage().Items)
	return shown
}

// Links returns the links in order of name. The list is valid until the state next changes.
func (s *State) Links() []Link { return s.links }

// Link returns the link with the name, or the zero Link.
func (s *State) Link(name string) Link {
	if i, found := s.findLink(name); found {
		return s.links[i]
	}
	return Link{}
}

// NoLink is the error for a link that does not exist.
func NoLink(name string) *fault.Error {
	return fault.NotFound.Errorf("there is no link %q; 'controller links' lists them", name)
}

// Mirror returns the record that a reader of the link sees, or s itself for no link. A mirror that
// has not loaded is an error, since an empty one would say that the upstream has no members.
func (s *State) Mirror(link string) (*State, error) {
	if link == "" {
		return s, nil
	}
	switch l := s.Link(link); {
	case l.Mirror != nil:
		return l.Mirror, nil
	case l.Record == nil:
		return nil, NoLink(link)
	case !l.Record.Mirror:
		return nil, fault.Conflict.Errorf("link %q has no mirror; switch it on with 'controller links set %s --mirror'", link, link)
	default:
		return nil, fault.NoMirror.Errorf("link %q has not loaded its mirror yet; 'controller links' shows how it is doing", link)
	}
}

// A Usage is what counts against a cluster's limits.
type Usage struct{ Members, Items, Bytes int }

// Usage adds up the record and its mirrors. A mirror that is being replaced counts as the larger
// of the old and the new, so that one which fits can always be loaded again.
func (s *State) Usage() Usage {
	if s == nil {
		return Usage{}
	}
	sum := Usage{s.MemberCount(), s.ItemCount(), s.bytes}
	for i := range s.links {
		u := s.links[i].usage()
		sum = Usage{sum.Members + u.Members, sum.Items + u.Items, sum.Bytes + u.Bytes}
	}
	return sum
}

func (l Link) usage() Usage {
	a, b := l.Mirror.Usage(), l.stage.Usage()
	return Usage{max(a.Members, b.Members), max(a.Items, b.Items), max(a.Bytes, b.Bytes)}
}

func (s *State) findLink(name string) (int, bool) {
	return slices.BinarySearchFunc(s.links, name, func(l Link, name string) int { return strings.Compare(l.Record.Name, name) })
}

// fork returns, in constant time, a copy that can be changed apart from s. Nil gives nil.
func (s *State) fork() *State {
	if s == nil {
		return nil
	}
	other := s.Freeze()
	other.generation = s.generation
	return other
}

func (s *State) changeLink(c *pb.LinkChange) {
	if s.linksGeneration != s.generation {
		s.links, s.linksGeneration = slices.Clone(s.links), s.generation
	}
	i, found := s.findLink(c.Name)
	switch {
	case found && c.Removed:
		s.links = slices.Delete(s.links, i, i+1)
	case found:
		s.links[i].apply(c, s.generation)
	case c.Link != nil:
		s.links = slices.Insert(s.links, i, Link{})
		s.links[i].apply(c, s.generation)
	}
}

func (l *Link) apply(c *pb.LinkChange, generation uint64) {
	if c.Link != nil {
		if l.Record = c.Link; c.Link.LoadedRevision == 0 {
			l.Mirror = nil
		}
	}
	if l.generation != generation {
		l.Mirror, l.stage, l.generation = l.Mirror.fork(), l.stage.fork(), generation
	}
	l.restage(c.Staging)
	if target := l.target(); c.Change != nil && target != nil {
		target.Apply(c.Change)
	}
	if c.Complete {
		l.Mirror, l.stage = l.stage, nil
	}
	if c.Progress != nil {
		l.Progress = c.Progress
	}
}

func (l *Link) restage(how pb.Staging) {
	switch how {
	case pb.Staging_STAGING_BEGIN_EMPTY:
		l.stage = NewState()
	case pb.Staging_STAGING_BEGIN_COPY:
		l.stage = l.Mirror.fork()
	case pb.Staging_STAGING_DROP:
		l.stage = nil
	}
}

// target is the state that the upstream's changes go to.
func (l *Link) target() *State {
	if l.stage != nil {
		return l.stage
	}
	return l.Mirror
}

// mirrorChunk is Chunk for a reader of one mirror, who counts this cluster's revisions.
func (s *State) mirrorChunk(f Filter, at Place) (*pb.Change, Place) {
	l := s.Link(f.Link)
	if l.Mirror == nil {
		return &pb.Change{Revision: s.revision}, Place{Section: sectionEnd}
	}
	at.Section %= perPart
	chunk, next := l.Mirror.ownChunk(f, at)
	chunk.Revision, chunk.UpstreamRevision = s.revision, l.Progress.GetUpstreamRevision()
	return chunk, next
}

// linksChunk hands out each link in two parts: its record with its mirror, and then its stage.
// Both arrive as they first did, by being staged.
func (s *State) linksChunk(at Place) (*pb.Change, Place) {
	part := int(at.Section/perPart) - 1
	if part >= 2*len(s.links) {
		return &pb.Change{Revision: s.revision}, Place{Section: sectionEnd}
	}
	l, inner := s.links[part/2], Place{at.Section % perPart, at.Key, at.MemberID}
	c, source, first := &pb.LinkChange{Name: l.Record.Name}, l.stage, inner == Place{}
	if part%2 == 0 {
		if source = l.Mirror; first {
			c.Link, c.Progress = l.Record, l.Progress
		}
	}
	next := Place{Section: sectionEnd}
	if source != nil {
		if first {
			c.Staging = pb.Staging_STAGING_BEGIN_EMPTY
		}
		c.Change, next = source.ownChunk(Filter{Kinds: DefaultKinds}, inner)
		c.Complete = next.Done() && part%2 == 0
	}
	if !next.Done() {
		next.Section += uint32(part+1) * perPart
	} else if part+1 < 2*len(s.links) {
		next = Place{Section: uint32(part+2) * perPart}
	}
	return &pb.Change{Revision: s.revision, Link: c}, next
}
