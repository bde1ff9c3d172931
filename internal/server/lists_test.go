package server

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestNoMemberIsLargerThanItsWeight(t *testing.T) {
	long, span := strings.Repeat("x", 255), durationpb.New(time.Hour-1)
	m := &pb.Member{Id: long, Address: long, Group: long, Reason: long, State: pb.MemberState_MEMBER_STATE_LEFT, Ready: true, Draining: true,
		Evicted: true, ItemsDormant: true, Epoch: math.MaxUint64, Flaps: math.MaxUint32, ItemCount: math.MaxUint32, RolesHeld: math.MaxUint32,
		LastHeard: timestamppb.Now(), StateSince: timestamppb.Now(), SessionTimeout: span, HeartbeatInterval: span,
		Labels: map[string]string{}, Positions: map[string]int64{}}
	for i := range 64 {
		if size := proto.Size(m); weight(m) < size {
			t.Fatalf("with %d labels and positions it weighs %d, and has %d bytes", i, weight(m), size)
		}
		m.Labels[fmt.Sprint(long, i)], m.Positions[fmt.Sprint(long, i)] = long, -1
	}
}
