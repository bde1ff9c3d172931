//go:build linux

package jepsen

import (
	"context"
	"sync/atomic"

	wire "github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/sleep"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// Some members have leases that outlast every fault, and a new history would wait for all of that.
// So their processes work in stints: the members leave before a new history, and join anew after it.
type stint struct {
	context.Context
	end context.CancelFunc
}

// stintMembers is how many members a stint has.
const stintMembers = 3

type stints struct{ current atomic.Pointer[stint] }

func (s *stints) begin(work context.Context) {
	ctx, end := context.WithCancel(work)
	s.current.Store(&stint{ctx, end})
}

// byStints runs body once in each stint, as a process whose work ends with that.
func (p *process) byStints(body func(*process)) {
	for ; p.work.Err() == nil; sleep.For(p.work, registerPause) {
		if within := *p; p.stints.current.Load().Err() == nil {
			within.work = p.stints.current.Load()
			body(&within)
		}
	}
}

// retire has a member leave at the end of its stint, unless the run is over.
func (p *process) retire(leave func(context.Context) error) {
	for p.run.work.Err() == nil {
		ctx, cancel := context.WithTimeout(p.run.work, callTimeout)
		err := leave(ctx)
		if cancel(); err == nil || !wire.From(err).Passing() {
			return
		}
		sleep.For(p.run.work, registerPause)
	}
}

func hasLongLease(m *pb.Member) bool { return m.SessionTimeout.AsDuration() > shortLease }

// endStints returns when the cluster has forgotten the long leases.
func (r *run) endStints() error {
	if err := r.awaitMembers(stintMembers, hasLongLease); err != nil {
		return err
	}
	r.rest(callTimeout) // They have heard that they are registered.
	r.stints.current.Load().end()
	return r.awaitMembers(0, hasLongLease)
}

// beginStints comes a retention time and a hold after endStints. That is over two key periods, so no
// register spans two stints.
func (r *run) beginStints() error {
	r.stints.begin(r.work)
	return r.awaitMembers(stintMembers, hasLongLease)
}
