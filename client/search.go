package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/requestmgr"
)

const (
	// hedgeDelay is how long a search waits for one node before it asks another as well.
	hedgeDelay = 100 * time.Millisecond
	// maxQueries is how many nodes one search asks at once.
	maxQueries = 8
	// maxBackoff is short, because a member must be back soon after the controllers are.
	maxBackoff = 250 * time.Millisecond
	jitter     = 0.25
	// maxTurn keeps nodes that never answer from holding up the process's other queries.
	maxTurn = 250 * time.Millisecond
)

// turns bounds the queries that all the Clients of a process are beginning at once. Without it,
// thousands of Clients could keep their process too busy for any connection to be made in time, and
// so for good. A query holds its turn until its first answer, or for maxTurn.
var turns = make(chan struct{}, 64)

func (n *network) newManager() *requestmgr.Manager {
	return requestmgr.New(requestmgr.Config{Timeout: n.requestTimeout, Backoff: n.retryBackoff,
		MaxBackoff: maxBackoff, Jitter: jitter, BackOffTimeouts: true})
}

// A quest says what a search looks for: a node that knows a leader after a term.
type quest struct {
	afterTerm uint64
	// leaderless is content with any node that answers.
	leaderless bool
	// The nodes of these links, which need not be open, are asked first and last.
	prefer, avoid *link
}

// A sighting is a node that answered. The receiver must release the link.
type sighting struct {
	node bootstrap.Node
	link *link
	// answer is nil if the node knows no leader.
	answer *pb.GetLeaderResponse
}

// A report is news of one query. Unless it is the last, the node now holds the question.
type report struct {
	sighting
	request requestmgr.Request
	err     error
	found   bool
	last    bool
}

// A search asks nodes until one satisfies the quest. A node that does not is left holding the
// question, so nothing polls, and a node that is silent delays the search by hedgeDelay only.
type search struct {
	*network
	quest
	manager *requestmgr.Manager
	reports chan report
	queries sync.WaitGroup
	// asked holds the queries that have not ended, and failures the last word of each address.
	asked    map[requestmgr.Request]bool
	failures map[string]*fault.Error
}

// search blocks until the quest is met, ctx ends, or the nodes' refusal is final.
func (n *network) search(ctx context.Context, manager *requestmgr.Manager, q quest) (sighting, error) {
	s := &search{network: n, quest: q, manager: manager, reports: make(chan report),
		asked: map[requestmgr.Request]bool{}, failures: map[string]*fault.Error{}}
	asking, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		s.queries.Wait()
		for request := range s.asked {
			manager.Reset(request.Node)
		}
	}()
	for next := time.Now(); ; {
		now, lists := time.Now(), n.nodes.candidates(q)
		var turn chan<- struct{}
		var tick <-chan time.Time
		node, ok := manager.Find(requestmgr.Query, now, s.fetchable(lists, now)...)
		if ok && !now.Before(next) && len(s.asked) < maxQueries {
			turn = turns
		} else { // The lists and the nodes' readiness to be fetched from change without a report.
			tick = time.After(min(cmp.Or(max(next.Sub(now), manager.Wait(requestmgr.Query, now, lists...)), n.retryBackoff), hedgeDelay))
		}
		select {
		case turn <- struct{}{}:
			now = time.Now()
			request := manager.Send(node.ID, requestmgr.Query, now)
			s.asked[request], next = true, now.Add(hedgeDelay)
			s.queries.Go(func() { s.query(asking, node, request) })
		case <-tick:
		case <-ctx.Done():
			return sighting{}, n.gaveUp(ctx)
		case r := <-s.reports:
			if s.settle(r) {
				return r.sighting, nil
			}
			if err := s.refusal(lists); err != nil {
				return sighting{}, err
			}
			if r.last {
				next = now
			}
		}
	}
}

// fetchable leaves out the nodes from which a fetch has just failed.
func (s *search) fetchable(lists [][]bootstrap.Node, now time.Time) (kept [][]bootstrap.Node) {
	for _, nodes := range lists {
		kept = append(kept, slices.DeleteFunc(slices.Clone(nodes), func(node bootstrap.Node) bool {
			return !s.manager.Ready(node.ID, requestmgr.Fetch, now)
		}))
	}
	return kept
}

// query asks one node at once, and then again with a wait. It gives back the turn that was taken for it.
func (s *search) query(ctx context.Context, node bootstrap.Node, request requestmgr.Request) {
	r := report{sighting: sighting{node: node}, request: request, last: true}
	deliver := func() bool {
		select {
		case s.reports <- r:
			return true
		case <-ctx.Done():
			return false
		}
	}
	giveTurn := sync.OnceFunc(func() { <-turns })
	defer time.AfterFunc(maxTurn, giveTurn).Stop()
	defer giveTurn()
	if r.link, r.err = s.connect(node); r.err != nil {
		deliver()
		return
	}
	settled := make(chan struct{})
	s.queries.Go(func() {
		select {
		case <-settled:
		case <-time.After(hedgeDelay / 2):
		case <-ctx.Done():
			return
		}
		s.nodes.resolve(ctx, node, s.lookup)
	})
	for i, wait := range []time.Duration{time.Nanosecond, s.requestTimeout / 2} {
		if r.answer, r.err = r.link.ask(ctx, s.afterTerm, wait); r.err == nil {
			r.err = s.checkVoter(r.answer)
		}
		giveTurn()
		lives := r.err == nil || errors.Is(r.err, fault.NoQuorum)
		r.found = r.answer.GetTerm() > s.afterTerm && r.err == nil || lives && s.leaderless
		r.last = r.found || !lives || i > 0
		if i == 0 && !r.found {
			close(settled)
		}
		if delivered := deliver(); delivered && r.found {
			return // The link is the search's now.
		} else if !delivered || r.last {
			break
		}
	}
	r.link.release()
}

func (s *search) checkVoter(answer *pb.GetLeaderResponse) error {
	if s.votersOnly && answer.NodeId != answer.LeaderId &&
		!slices.ContainsFunc(answer.Nodes, func(n *pb.Node) bool { return n.Id == answer.NodeId && n.Voter }) {
		return fault.Unreachable.Errorf("node %d is not a voter", answer.NodeId)
	}
	return nil
}

// settle records a report, and reports whether it ends the search.
func (s *search) settle(r report) bool {
	now := time.Now()
	if r.last {
		delete(s.asked, r.request)
	}
	switch {
	case r.found && s.manager.Succeed(r.request, now):
		s.trouble.Store(fault.From(r.err))
		return true
	case r.found:
		r.link.release() // Too late to be believed.
	case r.last:
		s.manager.Fail(r.request, now)
	default:
		s.manager.Extend(r.request, now)
	}
	if r.err == nil {
		delete(s.failures, r.node.Address)
	} else {
		s.failures[r.node.Address] = fault.From(r.err)
		s.trouble.Store(s.explain())
	}
	return false
}

// final reports whether asking the same node again would be refused again.
func final(err *fault.Error) bool { return err.NotApplied() && !err.Passing() }

// refusal returns the error that ends a search in which every node has failed. One address that
// now belongs to another cluster does not end it while a node of the right one may come back.
func (s *search) refusal(lists [][]bootstrap.Node) error {
	var refusal *fault.Error
	unanimous := true
	for _, node := range slices.Concat(lists...) {
		switch failure := s.failures[node.Address]; {
		case failure == nil || failure.Reason == fault.NoQuorum:
			return nil
		case final(failure):
			refusal = failure
		default:
			unanimous = false
		}
	}
	if refusal == nil || refusal.Reason == fault.WrongCluster && !unanimous && s.nodes.met() {
		return nil
	}
	return refusal
}

// explain sums up what the nodes have said.
func (s *search) explain() *fault.Error {
	reason, summary := fault.Unreachable, "no node can be reached"
	var words []string
	for address, failure := range s.failures {
		if words = append(words, fmt.Sprintf("%s: %s", address, plain(address, failure))); failure.Reason == fault.NoQuorum {
			reason, summary = fault.NoQuorum, "no quorum"
		}
	}
	slices.Sort(words)
	return reason.Errorf("%s: %s", summary, strings.Join(words, "; "))
}

// plain strips gRPC's wrapping from a node's failure, and what the summary says already.
func plain(address string, failure *fault.Error) string {
	if failure.Reason == fault.Timeout {
		return "no answer"
	}
	if _, cause, ok := strings.Cut(failure.Message, `desc = "transport: `); ok {
		cause = strings.TrimPrefix(strings.TrimSuffix(cause, `"`), "Error while dialing: ")
		return strings.TrimPrefix(cause, "dial tcp "+address+": connect: ")
	}
	return strings.TrimPrefix(failure.Message, "no quorum: ")
}

// gaveUp is the error of a wait for a node that ctx ended. It names what was in the way.
func (n *network) gaveUp(ctx context.Context) error {
	switch {
	case n.tasks.ctx.Err() != nil:
		return ErrClosed
	case errors.Is(ctx.Err(), context.Canceled):
		return fault.From(ctx.Err())
	}
	return because(n.obstacle(), ctx.Err())
}

// obstacle says why no leader is known.
func (n *network) obstacle() *fault.Error {
	if trouble := n.trouble.Load(); trouble != nil {
		return trouble
	}
	var addresses []string
	for _, node := range slices.Concat(n.nodes.candidates(quest{})...) {
		addresses = append(addresses, node.Address)
	}
	return fault.Unreachable.Errorf("none of %s gave the answer in time", strings.Join(addresses, ", "))
}
