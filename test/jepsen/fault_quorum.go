//go:build linux

package jepsen

import (
	"context"
	"fmt"
	"time"

	rpcfault "github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/sleep"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// transferPause lets each leader last long enough to make progress towards a verdict, and
	// transferHold has enough of them pass for a late one to show.
	transferPause = 1400 * time.Millisecond
	transferHold  = 8 * time.Second
	changePause   = 300 * time.Millisecond
	// changeTimeout bounds a call that may wait for a voter to catch up.
	changeTimeout = 5 * time.Second
)

// An order is an operator's call.
type order func(context.Context, pb.AdminClient) error

func init() {
	faults["transfer"] = fault{layer: quorumLayer, gentle: true, hold: transferHold, inject: func(in *injection) (string, error) {
		return "again and again", in.repeat(transferPause, func(ctx context.Context, admin pb.AdminClient) error {
			_, err := admin.TransferLeadership(ctx, &pb.TransferLeadershipRequest{})
			return err
		})
	}}
	// The observer takes a voter's place and gives it back, again and again.
	faults["voter-change"] = fault{layer: quorumLayer, inject: func(in *injection) (string, error) {
		guest, host := in.observer(), in.victim(in.dice)
		err := in.repeat(changePause, addVoter(guest), removeVoter(host), addVoter(host), removeVoter(guest))
		undo := func() error {
			if err := in.give(addVoter(host)); err != nil {
				return err
			}
			return in.give(removeVoter(guest))
		}
		in.onHeal(func() error {
			if in.unanswered {
				in.undoAgain = append(in.undoAgain, undo)
			}
			in.revive()
			return in.await(undo)
		})
		return guest.Name + " and " + host.Name, err
	}}
}

func addVoter(n *node) order {
	return func(ctx context.Context, admin pb.AdminClient) error {
		_, err := admin.AddVoter(ctx, &pb.AddVoterRequest{Id: n.ID})
		return err
	}
}

func removeVoter(n *node) order {
	return func(ctx context.Context, admin pb.AdminClient) error {
		_, err := admin.RemoveVoter(ctx, &pb.RemoveVoterRequest{Id: n.ID})
		return err
	}
}

func (in *injection) give(o order) error {
	ctx, cancel := context.WithTimeout(context.Background(), changeTimeout)
	defer cancel()
	n := pick(in.dice, in.nodes...)
	if err := o(ctx, pb.NewAdminClient(n.direct)); err != nil {
		return fmt.Errorf("through %s: %w", n.Name, err)
	}
	return nil
}

// repeat returns once the first order has been carried out, and goes round them until the fault is healed.
func (in *injection) repeat(pause time.Duration, orders ...order) error {
	err := in.await(func() error { return in.give(orders[0]) })
	stop := goRound(pause, func(next int) error { return in.give(orders[next%len(orders)]) })
	in.onHeal(func() error {
		in.unanswered = stop()
		return nil
	})
	return err
}

// goRound gives order 1, 2 and so on, each until it succeeds. Stopping waits for the one in flight,
// which would otherwise take effect after whatever comes next, and reports whether any timed out
// and so still may.
func goRound(pause time.Duration, give func(next int) error) (stop func() (unanswered bool)) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan bool)
	go func() {
		unanswered := false
		for next := 1; sleep.For(ctx, pause); {
			if err := give(next); err == nil {
				next++
			} else if !rpcfault.From(err).NotApplied() {
				unanswered = true
			}
		}
		done <- unanswered
	}()
	return func() bool {
		cancel()
		return <-done
	}
}
