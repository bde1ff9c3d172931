package leader

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	"github.com/rollcall/rollcall/raftnode"
)

// busyRetry is the retry hint that goes with a full write queue.
const busyRetry = 50 * time.Millisecond

type answer struct {
	result any
	err    error
}

// Apply stamps a command with the time, commits it, and returns its result. A refusal is an error.
// Urgent commands overtake the others, and have a queue of their own.
func Apply(ctx context.Context, raft Raft, c *storepb.Command, urgent bool) (*membership.Result, error) {
	c.Time = time.Now().UnixNano()
	encoded, err := encode(c)
	if err != nil {
		return nil, fault.Invalid.Errorf("the request cannot be stored: %v", err)
	}
	answered := make(chan answer, 1)
	raft.Propose(encoded, urgent, func(result any, err error) { answered <- answer{result, err} })
	select {
	case a := <-answered:
		if errors.Is(a.err, raftnode.ErrUnknownOutcome) {
			return nil, fault.UnknownOutcome.Errorf("the write may or may not have been applied: the leader lost its quorum, or was replaced, before it was committed")
		}
		if a.err != nil {
			return nil, Fault(a.err)
		}
		result := a.result.(*membership.Result)
		if result.Err != nil {
			refusal := *result.Err // The original may be the stored result of a numbered write.
			return nil, &refusal
		}
		return result, nil
	case <-ctx.Done():
		return nil, fault.UnknownOutcome.Errorf("the write was not committed in time, and may yet be: the quorum is slow or lost")
	}
}

// encode keeps text that is not UTF-8 out of the log. A member's command has been checked for that
// field by field, and can take the faster encoder, which does not look.
func encode(c *storepb.Command) ([]byte, error) {
	if len(c.Secret) > 0 {
		return c.MarshalVT()
	}
	return proto.Marshal(c)
}

// raftFaults gives the reason for each of raftnode's errors. An unknown outcome comes first,
// since it may wrap another.
var raftFaults = []struct {
	err    error
	reason fault.Reason
}{
	{raftnode.ErrUnknownOutcome, fault.UnknownOutcome},
	{raftnode.ErrNotLeader, fault.NotLeader},
	{raftnode.ErrNoLeader, fault.NoQuorum},
	{raftnode.ErrClosed, fault.Unreachable},
	{raftnode.ErrBusy, fault.Busy},
	{raftnode.ErrTooLarge, fault.TooLarge},
	{raftnode.ErrConfigurationChanged, fault.Conflict},
	{raftnode.ErrNoSuccessor, fault.Conflict},
}

// Fault returns any error, raftnode's included, as callers should see it.
func Fault(err error) *fault.Error {
	if _, ours := errors.AsType[*fault.Error](err); !ours {
		for _, row := range raftFaults {
			if errors.Is(err, row.err) {
				e := row.reason.Errorf("%v", err)
				if row.reason == fault.Busy {
					e.RetryAfter = busyRetry
				}
				return e
			}
		}
	}
	return fault.From(err)
}
