package server

import (
	"errors"
	"testing"

	"github.com/rollcall/rollcall/internal/auth"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestSessionRequestHasALimitOnBeats(t *testing.T) {
	check := func(beats int) error {
		return new(node).checkSession(t.Context(), auth.Trusted, &pb.SessionRequest{Beats: make([]*pb.HeartbeatRequest, beats)})
	}
	if err := check(rpc.MaxBeats); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if err := check(rpc.MaxBeats + 1); !errors.Is(err, fault.TooLarge) {
		t.Errorf("over the limit: got %v, want TOO_LARGE", err)
	}
}
