package httpapi

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	eventStream = "text/event-stream"
	// bookmarkInterval is the longest silence of a stream, so that its reader can tell when it is stale.
	bookmarkInterval = time.Second
	// reconnectDelay is how long a browser waits before it opens a stream again.
	reconnectDelay = 500 * time.Millisecond
)

// changes serves the feed: as a long poll, or as server-sent events to a caller that accepts them.
type changes struct {
	cluster  pb.ClusterClient
	longPoll http.Handler
}

func (c changes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet || !strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Accept"), ",")), eventStream) {
		c.longPoll.ServeHTTP(w, r)
	} else if err := c.stream(w, r); err != nil {
		writeError(w, err)
	}
}

// stream sends one event for each page. It returns an error only if it has written nothing.
func (c changes) stream(w http.ResponseWriter, r *http.Request) error {
	request := new(pb.PollRequest)
	if err := parseQuery(r, request); err != nil {
		return err
	}
	// A browser that reconnects repeats its first URL, so the header is the later place.
	request.Cursor = cmp.Or(r.Header.Get("Last-Event-ID"), request.Cursor)
	request.Wait = durationpb.New(0)
	page, err := c.cluster.Poll(r.Context(), request)
	// A browser gives up for good on any status but 200, so trouble that will pass is an event.
	if err != nil && !fault.From(err).Passing() {
		return err
	}
	w.Header().Set("Content-Type", eventStream)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no")
	fmt.Fprintf(w, "retry: %d\n\n", reconnectDelay.Milliseconds())
	for err == nil {
		if err = sendPage(w, page); err == nil {
			// The cursor carries the filter.
			page, err = c.cluster.Poll(r.Context(), &pb.PollRequest{Cursor: page.Cursor, Wait: durationpb.New(bookmarkInterval)})
		}
	}
	fmt.Fprintf(w, "event: error\ndata: %s\n", errorBody(fault.From(err)))
	return nil
}

func sendPage(w http.ResponseWriter, page *pb.FetchResponse) error {
	line, err := encode(page)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(w, "id: %s\ndata: %s\n", page.Cursor, line); err != nil {
		return err
	}
	return http.NewResponseController(w).Flush()
}
