package client

import (
	"context"
	"sync"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// roles holds a member's candidacies, and tells them of grants from one fetch, which runs while
// there are any. A grant ends only by the member's resignation or with its epoch, so the feed is
// needed for grants and handovers alone.
type roles struct {
	mu          sync.Mutex
	candidacies map[string]*candidacy
	stopFetch   context.CancelFunc
	// drained is nil until the member begins to leave, and is closed when no candidacy is left.
	drained chan struct{}
}

func (r *roles) enter(c *candidacy) error {
	m := c.member
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case m.Err() != nil:
		return m.Err()
	case r.drained != nil:
		return ErrLeft
	case r.candidacies[c.role] != nil:
		return fault.Conflict.Errorf("member %q already stands for role %q; call Lead once for each role", m.ID(), c.role)
	case len(r.candidacies) == 0:
		ctx, stop := context.WithCancel(m.ctx)
		r.candidacies, r.stopFetch = map[string]*candidacy{}, stop
		m.client.tasks.start(func() { r.follow(ctx, m) })
	}
	r.candidacies[c.role] = c
	return nil
}

func (r *roles) exit(c *candidacy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.candidacies, c.role); len(r.candidacies) > 0 {
		return
	}
	if r.stopFetch(); r.drained != nil {
		close(r.drained)
	}
}

// close ends all candidacies, and returns a channel that is closed when their functions have returned.
func (r *roles) close() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.drained == nil {
		if r.drained = make(chan struct{}); len(r.candidacies) == 0 {
			close(r.drained)
		}
	}
	r.quitAll(ErrLeft)
	return r.drained
}

func (r *roles) closing() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.drained != nil
}

func (r *roles) quitAll(cause error) {
	for _, c := range r.candidacies {
		c.quit(cause)
	}
}

// follow fetches until ctx ends. A final refusal ends the candidacies, which would miss their grants.
func (r *roles) follow(ctx context.Context, m *Membership) {
	f := &follower{finder: m.client.finder, nearLeader: true, filter: &pb.Filter{Kinds: []Kind{KindRoles}, Candidate: m.ID()},
		page: func(page *pb.FetchResponse) error {
			r.tell(m.ID(), page)
			return nil
		}}
	for ctx.Err() == nil {
		err := f.run(ctx)
		r.mu.Lock()
		if ctx.Err() == nil {
			r.quitAll(err)
		}
		r.mu.Unlock()
		sleep.For(ctx, refusalPause)
	}
}

func (r *roles) tell(id string, page *pb.FetchResponse) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, change := range page.Changes {
		for _, role := range change.Roles {
			if c := r.candidacies[role.Name]; c != nil && role.Primary == id {
				c.granted(grant{epoch: membership.Candidacy(role, id).GetEpoch(), token: role.Token, handover: role.Handover != nil}, true)
			}
		}
	}
}
