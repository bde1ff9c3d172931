package fault

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestEveryReasonSurvivesTheWire(t *testing.T) {
	for reason, want := range table {
		sent := reason.Errorf("because %d", 7).After(time.Second)
		sent.Leader = &pb.LeaderHint{LeaderId: 0, Term: 9, Address: "a:1"}
		wire := status.FromProto(status.Convert(sent).Proto())
		got := From(wire.Err())
		if wire.Code() != want.code || !errors.Is(got, reason) || got.Message != "because 7" ||
			got.RetryAfter != time.Second || !proto.Equal(got.Leader, sent.Leader) || got.NotApplied() == want.unsure {
			t.Errorf("%s came back as %#v with code %v", reason, got, wire.Code())
		}
	}
}

func TestForeignErrorsNeverClaimThatAWriteDidNotHappen(t *testing.T) {
	for _, err := range []error{
		status.Error(codes.Unavailable, "connection reset"), context.DeadlineExceeded, context.Canceled,
		errors.New("odd"), Reason("FROM_A_NEWER_RELEASE").Errorf("new"),
	} {
		if From(err).NotApplied() {
			t.Errorf("%v counts as not applied", err)
		}
	}
	if !errors.Is(From(context.DeadlineExceeded), context.DeadlineExceeded) {
		t.Error("a timeout no longer matches the context's error")
	}
}

func TestWrappingKeepsReasonAndContext(t *testing.T) {
	got := From(fmt.Errorf("joining: %w", IDInUse.Errorf("taken")))
	if got.Reason != IDInUse || got.Message != "joining: taken" {
		t.Errorf("got %#v", got)
	}
}
