package client

import (
	"context"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// Link chooses the mirror that the cluster keeps under this name, in place of its own record. The
// view waits for the mirror's first load, and is stale whenever the link is not keeping it current.
func Link(name string) ViewOption {
	return func(c *viewChoice) { c.filter.Link = name }
}

// FollowMirror is Follow for a reader of a link's upstream that moves to this cluster's mirror. Given
// the last cursor that it had from the upstream, it goes on under the same filter with the first
// change that the reader lacks, even if the mirror has yet to receive that. A reader that is too far
// behind gets a reset. The pages' cursors are this cluster's, to resume from with Follow.
func (c *Client) FollowMirror(ctx context.Context, link, upstreamCursor string, page func(*pb.FetchResponse) error) error {
	translated, err := pb.NewClusterClient(c.Conn()).TranslateCursor(ctx, &pb.TranslateCursorRequest{Link: link, Cursor: upstreamCursor})
	if err != nil {
		return err
	}
	return c.Follow(ctx, nil, translated.Cursor, page)
}
