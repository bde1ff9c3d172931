package feed

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// Seen is what the holder of a translated cursor has had from the upstream itself.
type Seen struct {
	// Upstream is the upstream's revision. Changes up to it are not delivered again.
	Upstream uint64
	// In is the link's loaded revision, which tells this mirror from a later one of the same name.
	In uint64
}

// A mirrored entry is a change as the readers of a link get it.
type mirrored struct {
	entry
	link     string
	upstream uint64
}

var (
	linkField   = (&pb.Change{}).ProtoReflect().Descriptor().Fields().ByName("link").Number()
	changeField = (&pb.LinkChange{}).ProtoReflect().Descriptor().Fields().ByName("change").Number()
)

// appendLink adds a link's change to the entry. The mirrored change within it comes last, and the
// readers of that mirror are served from the same bytes.
func (e *entry) appendLink(c *pb.LinkChange) {
	e.encoded = marshal(e.encoded, &pb.Change{Link: &pb.LinkChange{Name: c.Name, Removed: c.Removed, Link: c.Link,
		Staging: c.Staging, Complete: c.Complete, Progress: c.Progress}})
	if c.Change == nil {
		return
	}
	inner := encode(c.Change)
	size := len(inner.encoded)
	e.encoded = protowire.AppendTag(e.encoded, linkField, protowire.BytesType)
	e.encoded = protowire.AppendVarint(e.encoded, uint64(protowire.SizeTag(changeField)+protowire.SizeBytes(size)))
	e.encoded = protowire.AppendBytes(protowire.AppendTag(e.encoded, changeField, protowire.BytesType), inner.encoded)
	// A staged change is followed by a count of batches, by the stage's completion, or by no progress.
	if p := c.Progress; !c.Complete && p != nil && p.StagedBatches == 0 {
		inner.encoded = e.encoded[len(e.encoded)-size:]
		e.mirrored = &mirrored{inner, c.Name, c.Change.UpstreamRevision}
	}
}

// linkFramingBytes is the most by which appendLink's encoding is longer than the usual one.
const linkFramingBytes = 16

// forReader returns the entry as the cursor's holder gets it, or nil if it is not for them.
func (e *entry) forReader(c *Cursor) *entry {
	if c.Filter.Link == "" {
		return e
	}
	if m := e.mirrored; m != nil && m.link == c.Filter.Link && m.upstream > c.Seen.Upstream {
		return &m.entry
	}
	return nil
}

// after returns the entries that follow a cursor and the head, or false if its holder needs a reset.
func (f *Feed) after(c Cursor) ([]*entry, uint64, bool) {
	if c.Filter.Link == "" {
		return f.ring.after(c.Revision)
	}
	f.mu.RLock()
	defer f.mu.RUnlock()
	link := f.state.Link(c.Filter.Link)
	if link.Mirror == nil {
		return nil, 0, false
	}
	translated := c.Seen.In == link.Record.LoadedRevision
	if translated && link.Progress.GetUpstreamRevision() <= c.Seen.Upstream {
		return nil, f.Revision(), true // The reader has all that the mirror has, and must not be taken back.
	}
	entries, head, kept := f.ring.after(c.Revision)
	if translated && !kept { // All that the ring has dropped may be what the reader has had already.
		kept = slices.ContainsFunc(entries, func(e *entry) bool {
			return e.mirrored != nil && e.mirrored.link == c.Filter.Link && e.mirrored.upstream <= c.Seen.Upstream
		})
	}
	return entries, head, kept && c.Revision >= link.Record.ResetRevision
}

// Translate turns a cursor of a link's upstream into one of its mirror in the state, and gives the
// checkpoint that it rests on. With none, the cursor leads to a reset.
func Translate(state *membership.State, history History, name, text string) (Cursor, *pb.Checkpoint, error) {
	if _, err := state.Mirror(name); err != nil {
		return Cursor{}, nil, err
	}
	link := state.Link(name)
	if !link.Record.Checkpoints {
		return Cursor{}, nil, fault.Conflict.Errorf("link %q keeps no checkpoints; switch them on, or read its mirror from the start", name)
	}
	upstream := NewHistory(link.Record.UpstreamClusterId, "")
	theirs, err := ParseCursor("cursor", text, upstream)
	if err != nil {
		if fault.From(err).Reason == fault.WrongCluster {
			err = fault.Invalid.Errorf("the cursor is not from the upstream of link %q, cluster %s", name, link.Record.UpstreamClusterId)
		}
		return Cursor{}, nil, err
	}
	if !(membership.Filter{Kinds: membership.AllKinds, Groups: link.Record.Groups}).Covers(theirs.Filter) {
		return Cursor{}, nil, fault.Invalid.Errorf("the cursor follows more than link %q mirrors; it must be of the upstream's own record, within the link's groups", name)
	}
	ours, err := ParseCursor("link's cursor", link.Progress.GetCursor(), upstream)
	if err != nil || theirs.History != ours.History && theirs.Revision > ours.Revision {
		return Cursor{}, nil, fault.NoMirror.Errorf("link %q has yet to load its mirror anew; 'controller links' shows how it is doing", name)
	}
	c := Cursor{History: history, Filter: theirs.Filter}
	c.Filter.Link = name
	checkpoint := membership.Translate(link.Record.KeptCheckpoints, theirs.Revision)
	if checkpoint == nil || theirs.partial() || theirs.History != ours.History {
		return c, nil, nil
	}
	c.Revision, c.Seen = checkpoint.Revision, Seen{theirs.Revision, link.Record.LoadedRevision}
	return c, checkpoint, nil
}
