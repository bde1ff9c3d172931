package server

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/rollcall/rollcall/internal/auth"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/feed"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	bookmarkInterval = 500 * time.Millisecond
	defaultPollWait  = 30 * time.Second
	// catchUpTime is how long a node that is behind a cursor waits before it sends the reader on.
	catchUpTime = 500 * time.Millisecond
)

// A reader is one fetch or long poll. It holds a cursor and nothing more.
type reader struct {
	node *node
	// feed is the one that the node served when the reader began.
	feed    *feed.Feed
	history feed.History
	cursor  feed.Cursor
}

func (n *node) openReader(ctx context.Context, cursor string, filter *pb.Filter) (*reader, error) {
	ctx, cancel := context.WithTimeout(ctx, n.settings.RequestTimeout)
	defer cancel()
	r, err := n.awaitCurrent(ctx)
	if err != nil {
		return nil, err
	}
	at, err := feed.Open(cursor, filter, r.history)
	if err != nil {
		return nil, err
	}
	if at.Filter.Kinds&^membership.AllKinds != 0 { // The filter may have come from the cursor.
		if err := visitOf(ctx).caller.May(auth.Node, "following the access tokens or the nodes' copy of the links"); err != nil {
			return nil, n.refuse(err)
		}
	}
	if at.History != r.history { // A new reader sees every write that was acknowledged before it came.
		if r, _, err = n.readable(ctx, false); err != nil {
			return nil, err
		}
	}
	ctx, cancel = context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	if r.feed.WaitFor(ctx, at.Needs(r.history)) != nil {
		return nil, fault.Behind.Errorf("node %d is at revision %d, behind the cursor's %d; try another node", n.settings.NodeID, r.feed.Revision(), at.Needs(r.history))
	}
	return &reader{node: n, feed: r.feed, history: r.history, cursor: at}, nil
}

// awaitCurrent sits out an election, but no more.
func (n *node) awaitCurrent(ctx context.Context) (*role, error) {
	var patience <-chan time.Time
	for n.ctx.Err() == nil {
		r := n.role.Load()
		if r.current {
			return r, nil
		}
		if patience == nil {
			patience = time.After(n.settings.LeaderTimeout)
		}
		select {
		case <-r.over:
			continue
		case <-patience:
		case <-ctx.Done():
		}
		break
	}
	return nil, n.noQuorum()
}

// next returns the next page that has something in it, or a bookmark once the wait is over. A node
// that is out of touch gives an error instead: it cannot say that nothing has changed.
func (rd *reader) next(ctx context.Context, waitOver <-chan time.Time) (feed.Page, error) {
	for waiting := waitOver != nil; ; {
		r, err := rd.node.awaitCurrent(ctx)
		if err != nil {
			return feed.Page{}, err
		}
		if r.feed != rd.feed {
			return feed.Page{}, fault.Behind.Errorf("node %d has changed between voter and observer; fetch again", rd.node.settings.NodeID)
		}
		page, err := rd.take(ctx)
		if err = cmp.Or(err, page.Err); err != nil {
			return page, err
		}
		if rd.cursor = page.Cursor; !page.Empty() || !waiting {
			return page, nil
		}
		select {
		case <-rd.feed.Changed(rd.cursor):
		case <-r.over:
		case <-rd.node.ctx.Done():
		case <-waitOver:
			waiting = false
		case <-ctx.Done():
			if waiting = false; ctx.Err() == context.Canceled {
				return feed.Page{}, ctx.Err()
			}
		}
	}
}

// take returns the next page without waiting for news. The chunks of resets are made a few at a time.
func (rd *reader) take(ctx context.Context) (feed.Page, error) {
	if rd.cursor.History != rd.history || rd.cursor.Pin != nil {
		if err := rd.node.door.beginScan(ctx); err != nil {
			return feed.Page{}, err
		}
		defer rd.node.door.endScan()
	}
	return rd.feed.Next(rd.cursor, rd.history, time.Now()), nil
}

func (s *clusterService) Fetch(request *pb.FetchRequest, stream pb.Cluster_FetchServer) error {
	ctx := stream.Context()
	rd, err := s.node.openReader(ctx, request.Cursor, request.Filter)
	if err != nil {
		return s.node.explain(err)
	}
	bookmarks := time.NewTicker(bookmarkInterval)
	defer bookmarks.Stop()
	var waitOver <-chan time.Time // The first page goes at once.
	for {
		page, err := rd.next(ctx, waitOver)
		if err == nil {
			err = stream.Send(page.Wire())
			page.Release()
		}
		if err != nil {
			return s.node.explain(err)
		}
		waitOver = bookmarks.C
	}
}

func (s *clusterService) Poll(ctx context.Context, request *pb.PollRequest) (*pb.FetchResponse, error) {
	filter, err := pollFilter(request)
	if err != nil {
		return nil, err
	}
	wait := defaultPollWait
	if request.Wait != nil {
		wait = request.Wait.AsDuration()
	}
	if wait < 0 || wait > maxWait {
		return nil, fault.Invalid.Errorf("the wait is %v; it must be from 0s to %v", wait, maxWait)
	}
	rd, err := s.node.openReader(ctx, request.Cursor, filter)
	if err != nil {
		return nil, err
	}
	answer := func() (*pb.FetchResponse, error) {
		page, err := rd.next(ctx, time.After(wait))
		if err != nil {
			return nil, err
		}
		return page.Decoded()
	}
	if pin := rd.cursor.Pin; pin != nil && !rd.feed.Holds(rd.cursor, time.Now()) {
		return nil, heldElsewhere{pin.NodeId, func() (any, error) { return answer() }}
	}
	return answer()
}

func pollFilter(request *pb.PollRequest) (*pb.Filter, error) {
	filter := &pb.Filter{Groups: request.Group, Prefix: request.Prefix, Candidate: request.Candidate, Link: request.Link}
	for name := range strings.SplitSeq(strings.Join(request.Kind, ","), ",") {
		if kind, known := enumValue(pb.ChangeKind_value, "CHANGE_KIND_", name); known {
			filter.Kinds = append(filter.Kinds, pb.ChangeKind(kind))
		} else if strings.TrimSpace(name) != "" {
			return nil, fault.Invalid.Errorf("%q is not a kind of change; use members, items, roles, heartbeats or events", name)
		}
	}
	return filter, nil
}
