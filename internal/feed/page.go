package feed

import (
	"time"

	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// pageBytes is the size at which a page takes no further change.
	pageBytes = 256 << 10
	// Resets that begin within shareTime share one state, and catch up from the ring.
	shareTime = time.Second
)

// A Page is what a reader gets next.
type Page struct {
	// Cursor is the place after the page.
	Cursor      Cursor
	Reset, More bool
	// Err is set, and nothing else, if the reader's link has no mirror.
	Err       error
	linkStale bool
	chunk     *pb.Change
	encoded   []byte
	completes bool
}

// Empty reports whether the page is only a bookmark.
func (p Page) Empty() bool { return p.chunk == nil && len(p.encoded) == 0 && !p.completes }

// Wire returns the page as a message that is fit only for sending: its changes are already encoded.
func (p Page) Wire() *pb.FetchResponse {
	response := p.header()
	response.ProtoReflect().SetUnknown(p.encoded)
	return response
}

// Release says that the page has been sent, and is not used again.
func (p Page) Release() { membership.Recycle(p.chunk) }

// Decoded returns the page as an ordinary message.
func (p Page) Decoded() (*pb.FetchResponse, error) {
	response := p.header()
	return response, response.UnmarshalVTUnsafe(p.encoded)
}

func (p Page) header() *pb.FetchResponse {
	response := &pb.FetchResponse{Cursor: p.Cursor.String(), Revision: p.Cursor.Revision, Reset_: p.Reset, More: p.More, Partial: p.Cursor.partial(), LinkStale: p.linkStale}
	if p.chunk != nil {
		response.Changes = []*pb.Change{p.chunk}
	}
	return response
}

func (c Cursor) partial() bool { return c.Pin != nil || c.Target > c.Revision }

// Needs returns the revision that a node must have reached to serve the cursor.
func (c Cursor) Needs(history History) uint64 {
	if c.History != history {
		return 0
	}
	return max(c.Revision, c.Target)
}

// Holds reports whether this node can go on with the reset that the cursor is in the middle of.
func (f *Feed) Holds(c Cursor, now time.Time) bool {
	return f.pinned(&f.resets, c.Revision, now) != nil
}

// Next returns the page after a cursor, without waiting. The feed must have reached what the cursor Needs.
func (f *Feed) Next(c Cursor, history History, now time.Time) Page {
	page := f.next(c, history, now)
	if link := c.Filter.Link; link != "" {
		f.Read(func(state *membership.State) { page.linkStale = state.Link(link).Stale() })
	}
	return page
}

func (f *Feed) next(c Cursor, history History, now time.Time) Page {
	if c.History != history {
		return f.reset(c.Filter, history, now)
	}
	if c.Pin != nil {
		if state := f.pinned(&f.resets, c.Revision, now); state != nil {
			return f.chunk(state, c, now)
		}
		return f.reset(c.Filter, history, now)
	}
	entries, head, kept := f.after(c)
	if !kept {
		return f.reset(c.Filter, history, now)
	}
	within := c.Filter
	within.Link = ""
	page, wanted := Page{Cursor: c}, interestOf(within)
	page.Cursor.Revision = max(c.Revision, head)
	for i := range entries {
		if e := entries[i].forReader(&c); e != nil && e.concerns(wanted) {
			page.encoded = e.appendTo(page.encoded, c.Filter)
		}
		if len(page.encoded) >= pageBytes && i < len(entries)-1 {
			page.Cursor.Revision, page.More = entries[i].revision, true
			break
		}
	}
	if !page.Cursor.partial() {
		page.Cursor.Target, page.completes = 0, c.partial()
	}
	return page
}

// Changed returns a channel that is closed when Next may have something after the cursor.
func (f *Feed) Changed(c Cursor) <-chan struct{} {
	return f.ring.next(c.Revision, interestOf(c.Filter))
}

func (f *Feed) reset(filter membership.Filter, history History, now time.Time) Page {
	target := f.Revision()
	state := f.resets.newest(now.Add(-shareTime))
	if state != nil {
		if _, _, kept := f.after(Cursor{Revision: state.Revision(), Filter: filter}); !kept {
			state = nil
		}
	}
	if state == nil {
		state = f.Freeze()
	}
	if _, err := state.Mirror(filter.Link); err != nil {
		return Page{Err: err}
	}
	page := f.chunk(state, Cursor{History: history, Revision: state.Revision(), Filter: filter, Target: target}, now)
	page.Reset = true
	return page
}

func (f *Feed) chunk(state *membership.State, c Cursor, now time.Time) Page {
	chunk, next := state.Chunk(c.Filter, membership.Place{Section: c.Pin.GetSection(), Key: c.Pin.GetKey(), MemberID: c.Pin.GetMemberId()})
	if c.Pin = nil; !next.Done() {
		c.Pin = &storepb.Pin{NodeId: f.nodeID, Section: next.Section, Key: next.Key, MemberId: next.MemberID}
		f.resets.keep(state, now)
		f.ring.stretch(now)
	}
	if !c.partial() {
		c.Target = 0
	}
	return Page{Cursor: c, chunk: chunk, More: c.partial() || c.Revision < f.Revision()}
}
