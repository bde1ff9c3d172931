package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/internal/version"
	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	checkInEvery = 500 * time.Millisecond
	// inTouchFor is how long a check-in counts, for the node that made it and for the leader.
	inTouchFor = 3 * checkInEvery
)

func (m *Manager) newUpstream() (*client.Client, error) {
	addresses := convert(m.seekTargets(), func(n bootstrap.Node) string { return n.Address })
	if len(addresses) == 0 {
		addresses = []string{m.self.Address}
	}
	upstream, err := client.New(strings.Join(addresses, ","),
		client.WithClusterID(m.cfg.Dir.Identity().ClusterID), client.WithVotersOnly(), client.WithDialOptions(m.cfg.DialOptions...),
		client.WithRequestTimeout(m.cfg.RequestTimeout), client.WithRetryBackoff(m.cfg.RetryBackoff))
	if err != nil {
		return nil, fmt.Errorf("preparing to reach the voters: %w", err)
	}
	return upstream, nil
}

// checkIn reports to the leader at intervals, and at once to a new one.
func (m *Manager) checkIn(ctx context.Context) error {
	var retry time.Duration
	for ctx.Err() == nil {
		term := m.views.currentTerm()
		response, err := m.sendCheckIn(ctx, term)
		wait := checkInEvery
		switch {
		case err != nil:
			m.log.Debug("check-in failed", "err", err)
			retry = m.backoff(retry, checkInEvery)
			wait = retry
		case response.Refusal != "":
			_, later := m.greetPeers(ctx, true) // If that is the cause, this error can be acted on.
			return cmp.Or(later, errors.New(response.Refusal))
		default:
			retry = 0
			m.learn(func(k *known) {
				k.report, k.heardAt = response, time.Now()
				k.noteLeader(response.Leader)
			})
			m.views.once(m.log, "the leader reports a problem with this node", response.Problem)
		}
		sleep.Unless(ctx, wait, term.Done())
	}
	return nil
}

// sendCheckIn gives up when the term ends, so that a frozen leader does not hold it.
func (m *Manager) sendCheckIn(ctx, term context.Context) (*peerv1.CheckInResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, m.cfg.RequestTimeout)
	defer cancel()
	defer context.AfterFunc(term, cancel)()
	request := &peerv1.CheckInRequest{From: m.identity(), Version: version.String(), Revision: m.cfg.Revision(), WantsVote: m.wantsVote(),
		Behind: m.cfg.Behind()}
	switch view := m.View(); {
	case m.node.Status().IsLeader:
		return service{m: m}.CheckIn(ctx, request)
	case view.Leader != nil:
		m.Upstream().Learn(&pb.Node{Id: view.Leader.LeaderId, Address: view.Leader.Address, Voter: true})
	}
	return peerv1.NewQuorumClient(m.Upstream().Conn()).CheckIn(rpc.WithOrigin(ctx, rpc.Origin{Vital: true}), request)
}

// Behind reports whether this node keeps new connections waiting, or one that checks in with it does.
func (m *Manager) Behind() bool {
	at := m.behindAt.Load()
	return m.cfg.Behind() || at != nil && time.Since(*at) < checkInEvery
}

// watchLeader keeps a request open through which an observer learns of the next leader.
func (m *Manager) watchLeader(ctx context.Context) error {
	var term uint64
	for ctx.Err() == nil {
		changed := m.Changed()
		if view := m.View(); !view.Observer || view.Leader == nil {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		next, err := m.Upstream().AwaitLeader(ctx, term)
		if err != nil {
			sleep.For(ctx, checkInEvery)
			continue
		}
		term = next.Term
		m.learn(func(k *known) {
			k.noteLeader(&pb.LeaderHint{LeaderId: next.LeaderId, Term: next.Term, Address: next.Address})
		})
	}
	return nil
}
