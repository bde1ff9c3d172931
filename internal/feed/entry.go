package feed

import (
	"hash/maphash"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// parts lists the kinds in the order in which an entry holds them.
var parts = [...]membership.Kinds{membership.KindMembers, membership.KindItems, membership.KindRoles, membership.KindHeartbeats, membership.KindEvents, membership.KindTokens, membership.KindLinks}

// An entry is an encoded change. Its header and each kind are encoded one after the other, and
// since protobuf messages concatenate, most readers' pages are made by copying some of them.
type entry struct {
	summary
	revision uint64
	encoded  []byte
	// ends[0] is where the header ends, and ends[1+i] where parts[i] does.
	ends [1 + len(parts)]uint32
	// mirrored is set if the change is one of a mirror.
	mirrored *mirrored
}

// entryBytes is about the size of an entry without its encoding.
const entryBytes = 120

// A summary says, without decoding, which readers changes may concern.
type summary struct {
	kinds membership.Kinds
	// Unless mixed, all that the changes touch belongs to group.
	grouped, mixed bool
	group          string
	// candidates is a Bloom filter of the members that stand, or stood, for the roles.
	candidates uint64
}

func (s *summary) addGroup(group string) {
	s.mixed = s.mixed || s.grouped && s.group != group
	s.grouped, s.group = true, group
}

func (s *summary) add(other summary) {
	s.kinds, s.candidates, s.mixed = s.kinds|other.kinds, s.candidates|other.candidates, s.mixed || other.mixed
	s.addGroup(other.group)
}

// An interest is the part of a filter that a summary can be held against.
type interest struct {
	kinds     membership.Kinds
	grouped   bool
	group     string
	candidate uint64
}

func interestOf(f membership.Filter) interest {
	i := interest{kinds: f.Kinds}
	if len(f.Groups) == 1 {
		i.grouped, i.group = true, f.Groups[0]
	}
	if f.Link != "" {
		return interest{kinds: membership.KindLinks}
	}
	if f.Candidate != "" && f.Kinds == membership.KindRoles {
		i.candidate = bloom(f.Candidate)
	}
	return i
}

func (s summary) concerns(i interest) bool {
	return s.kinds&i.kinds != 0 && (!i.grouped || s.mixed || s.group == i.group) && s.candidates&i.candidate == i.candidate
}

var bloomSeed = maphash.MakeSeed()

func bloom(id string) uint64 {
	h := maphash.String(bloomSeed, id)
	return 1<<(h%64) | 1<<(h>>6%64)
}

func summarize(c *pb.Change) summary {
	s := summary{kinds: membership.KindsOf(c), mixed: c.Heartbeats != nil || c.Link != nil || len(c.RemovedRoles)+len(c.Tokens)+len(c.RevokedTokens) > 0}
	for _, m := range c.RemovedMembers {
		s.addGroup(m.Group)
	}
	for _, m := range c.Members {
		s.addGroup(m.Group)
	}
	if c.Items != nil {
		s.addGroup(c.Items.Group)
	}
	for _, role := range c.Roles {
		s.mixed = s.mixed || len(role.Groups) == 0
		for _, group := range role.Groups {
			s.addGroup(group)
		}
		for _, candidate := range role.Candidates {
			s.candidates |= bloom(candidate.MemberId)
		}
	}
	for _, w := range c.Withdrawals {
		s.candidates |= bloom(w.MemberId)
	}
	for _, e := range c.Events {
		s.addGroup(e.Group)
	}
	return s
}

func encode(c *pb.Change) entry {
	e := entry{summary: summarize(c), revision: c.Revision}
	if only := slices.Index(parts[:], e.kinds); only >= 0 && c.Link == nil {
		// A reader gets all of such a change or nothing, so its header is encoded with its one part.
		e.encoded = marshal(nil, c)
		for i := 1 + only; i < len(e.ends); i++ {
			e.ends[i] = uint32(len(e.encoded))
		}
		return e
	}
	size := c.SizeVT()
	if c.Link != nil {
		size += linkFramingBytes
	}
	e.encoded = make([]byte, 0, size)
	part := &pb.Change{Revision: c.Revision, Time: c.Time, UpstreamRevision: c.UpstreamRevision}
	e.encoded = marshal(e.encoded, part)
	e.ends[0] = uint32(len(e.encoded))
	for i, kind := range parts {
		if e.kinds&kind != 0 {
			switch part.Reset(); kind {
			case membership.KindMembers:
				part.RemovedMembers, part.Members = c.RemovedMembers, c.Members
			case membership.KindItems:
				part.Items = c.Items
			case membership.KindRoles:
				part.RemovedRoles, part.Roles, part.RoleData, part.Withdrawals = c.RemovedRoles, c.Roles, c.RoleData, c.Withdrawals
			case membership.KindHeartbeats:
				part.Heartbeats = c.Heartbeats
			case membership.KindEvents:
				part.Events = c.Events
			case membership.KindLinks:
				e.appendLink(c.Link)
			case membership.KindTokens:
				part.RevokedTokens, part.Tokens = c.RevokedTokens, c.Tokens
			}
			e.encoded = marshal(e.encoded, part)
		}
		e.ends[1+i] = uint32(len(e.encoded))
	}
	return e
}

func marshal(buf []byte, m proto.Message) []byte {
	buf, err := rpc.Append(buf, m)
	if err != nil {
		panic("feed: a message that was decoded cannot be encoded: " + err.Error())
	}
	return buf
}

var changesField = (&pb.FetchResponse{}).ProtoReflect().Descriptor().Fields().ByName("changes").Number()

// appendTo adds what the filter chooses of the entry to a page, as the field FetchResponse.changes.
func (e *entry) appendTo(page []byte, f membership.Filter) []byte {
	kinds := e.kinds & f.Kinds
	if !e.mixed && !f.HasGroup(e.group) {
		return page
	}
	if e.mixed && len(f.Groups) > 0 ||
		f.Prefix != "" && kinds&(membership.KindItems|membership.KindRoles) != 0 ||
		f.Candidate != "" && kinds&membership.KindRoles != 0 {
		var whole pb.Change
		if err := whole.UnmarshalVTUnsafe(e.encoded); err != nil {
			panic("feed: an entry cannot be decoded: " + err.Error())
		}
		if chosen := f.Select(&whole); chosen != nil {
			return marshal(page, &pb.FetchResponse{Changes: []*pb.Change{chosen}})
		}
		return page
	}
	size := e.ends[0]
	for i, kind := range parts {
		if kinds&kind != 0 {
			size += e.ends[1+i] - e.ends[i]
		}
	}
	page = protowire.AppendTag(slices.Grow(page, int(size)+8), changesField, protowire.BytesType)
	page = append(protowire.AppendVarint(page, uint64(size)), e.encoded[:e.ends[0]]...)
	for i, kind := range parts {
		if kinds&kind != 0 {
			page = append(page, e.encoded[e.ends[i]:e.ends[1+i]]...)
		}
	}
	return page
}
