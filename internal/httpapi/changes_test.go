package httpapi

import (
	"context"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestStreamGoesOnFromTheLastEventAndEndsWithTheError(t *testing.T) {
	conn := &fakeConn{answer: func(_ context.Context, request proto.Message) (proto.Message, error) {
		if cursor := request.(*pb.PollRequest).Cursor; len(cursor) < 3 {
			return &pb.FetchResponse{Cursor: cursor + "x"}, nil
		}
		return nil, fault.NoQuorum.Errorf("two\nlines")
	}}
	w := serve(Config{Conn: conn}, newRequest("GET /v1/changes?cursor=a", "", "Accept", eventStream, "Last-Event-ID", "b"))
	want := `retry: 500

id: bx
data: {"cursor":"bx","reset":false,"more":false,"changes":[],"partial":false,"revision":"0","linkStale":false}

id: bxx
data: {"cursor":"bxx","reset":false,"more":false,"changes":[],"partial":false,"revision":"0","linkStale":false}

event: error
data: {"reason":"NO_QUORUM","message":"two\nlines","notApplied":true}

`
	if w.Body.String() != want || w.Header().Get("Content-Type") != eventStream {
		t.Errorf("got %v\n%s", w.Header(), w.Body)
	}
}

func TestStreamIsRefusedOnlyForGood(t *testing.T) {
	r := newRequest("GET /v1/changes", "", "Accept", eventStream)
	expect(t, serve(Config{Conn: answering(nil, fault.WrongCluster.Errorf("m"))}, r), 409, "WRONG_CLUSTER")
	expect(t, serve(Config{Conn: answering(nil, fault.NoQuorum.Errorf("m"))}, r), 200, "event: error\n", "NO_QUORUM")
}
