package client

import (
	"context"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/requestmgr"
)

// Follow calls page with each page of the feed after the cursor, bookmarks too, in order and with
// none missing or repeated. An empty cursor begins with the whole state, as a reset, and a reset
// may begin again before it is complete. Follow moves to another node whenever it must, and returns
// only when ctx ends, the Client is closed, page fails or a refusal is final.
func (c *Client) Follow(ctx context.Context, filter *pb.Filter, cursor string, page func(*pb.FetchResponse) error) error {
	if _, err := membership.NewFilter(filter); err != nil {
		return err
	}
	return (&follower{finder: c.finder, filter: filter, cursor: cursor, page: page}).run(ctx)
}

// A follower is the one loop that finds a node and fetches.
type follower struct {
	*finder
	filter *pb.Filter
	cursor string
	page   func(*pb.FetchResponse) error
	// broke, if not nil, is told whenever a fetch ends.
	broke func()
	// nearLeader prefers the connection that calls use to one of the follower's own.
	nearLeader bool
	// wholePages is for a consumer that keeps all of a reset. What it keeps of a page then shares
	// one block of memory, which stays until the last of it is replaced or dropped.
	wholePages bool

	requests *requestmgr.Manager
	revision uint64
}

func (f *follower) run(ctx context.Context) error {
	ctx, cancel := f.tasks.bind(ctx)
	defer cancel()
	f.requests = f.newManager()
	for q := (quest{}); ; {
		if r := f.current.Load(); r != nil && f.nearLeader {
			q.prefer = r.link
		}
		met := f.nodes.met()
		found, err := f.search(ctx, f.requests, q)
		if err != nil {
			return err
		}
		// The first answer names the other nodes. Choosing again spreads readers over them all.
		if met {
			err, q.avoid = f.fetch(ctx, found), found.link
		}
		if found.link.release(); err != nil {
			return err
		}
	}
}

// fetch reads from one node until it fails. It returns an error only if the follower must stop.
func (f *follower) fetch(ctx context.Context, from sighting) error {
	fetching, cancel := endingWith(ctx, from.link.usable)
	defer cancel()
	request := f.requests.Send(from.node.ID, requestmgr.Fetch, time.Now())
	silence := time.AfterFunc(f.requestTimeout, from.link.discard)
	defer silence.Stop()
	stream, err := pb.NewClusterClient(from.link.conn).Fetch(fetching, &pb.FetchRequest{Cursor: f.cursor, Filter: f.filter})
	for loading := false; err == nil; {
		page := new(pb.FetchResponse)
		if loading && f.wholePages {
			err = stream.RecvMsg(rpc.Whole{Message: page, Decode: page.UnmarshalVTUnsafe})
		} else {
			err = stream.RecvMsg(page)
		}
		if err != nil {
			break
		}
		loading = page.Partial
		silence.Stop()
		from.link.pages.Add(1)
		if !f.requests.Expects(request, time.Now()) || !page.Partial && page.Revision < f.revision {
			err = fault.Behind.Errorf("the page came too late, or is from before revision %d", f.revision)
			break
		}
		if err := f.page(page); err != nil {
			return err
		}
		if f.cursor = page.Cursor; !page.Partial {
			f.revision = page.Revision
		}
		f.requests.Extend(request, time.Now())
		silence.Reset(f.requestTimeout)
	}
	if f.requests.Fail(request, time.Now()); f.broke != nil {
		f.broke()
	}
	why := fault.From(err)
	if final(why) {
		return why
	}
	if ctx.Err() == nil {
		f.logger.Debug("a fetch ended", "via", from.link.address, "err", why)
		sleep.For(ctx, respite(why))
	}
	return nil
}
