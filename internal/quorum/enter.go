package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

const (
	// redialEvery is the longest pause between a voter's tries to reach a missing peer, and
	// listenFor gives an old cluster several such tries before an empty node founds another.
	redialEvery = 100 * time.Millisecond
	listenFor   = 4 * redialEvery
	// stragglerWait is how long the other answers are awaited once a cluster has answered.
	stragglerWait = 200 * time.Millisecond
)

// enter returns when the directory belongs to a cluster.
func (m *Manager) enter(ctx context.Context) error {
	if m.cfg.Dir.Identity().ClusterID == "" {
		decision, err := m.decide(ctx)
		if err != nil {
			return err
		}
		if err := m.adopt(decision.Cluster); err != nil {
			return err
		}
		m.log.Info(map[bootstrap.Action]string{bootstrap.Found: "founding a cluster", bootstrap.Join: "joining a cluster"}[decision.Action],
			"cluster", decision.Cluster.ClusterID, "voters", len(decision.Cluster.Voters))
	}
	// This also completes a founding that a crash cut short.
	if founders := m.memory.get().Founders; len(founders) > 0 && !m.node.Status().HasState {
		err := m.node.Bootstrap(convert(founders, func(id voters.ID) raftnode.ID { return raftnode.ID(id) }))
		if err != nil && !errors.Is(err, raftnode.ErrBootstrapped) {
			return fmt.Errorf("founding the cluster: %w", err)
		}
	}
	m.setWaiting("")
	return nil
}

// decide greets the newcomer's targets until it can found or join.
func (m *Manager) decide(ctx context.Context) (bootstrap.Decision, error) {
	var before []bootstrap.Answer
	var wait, listened time.Duration
	for ctx.Err() == nil {
		began := time.Now()
		answers := m.round(ctx, m.newcomer().Targets())
		decision := m.newcomer().Decide(answers, before)
		before = answers
		switch {
		case ctx.Err() != nil:
		case decision.Action == bootstrap.Stop:
			return decision, errors.New(decision.Reason)
		case decision.Action != bootstrap.Wait:
			return decision, nil
		case decision.Reason == "":
			wait = 0
		default:
			m.setWaiting(decision.Reason)
		}
		wait = m.backoff(wait, redialEvery)
		sleep.For(ctx, wait)
		// A node that was still opening its directory, or stalled, could hear nobody.
		if listened += min(time.Since(began), redialEvery); listened >= listenFor {
			m.listened.Store(true)
		}
	}
	return bootstrap.Decision{}, ctx.Err()
}

// round collects the targets' answers, in the targets' order.
func (m *Manager) round(ctx context.Context, targets []bootstrap.Node) []bootstrap.Answer {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answers []bootstrap.Answer
	var hurry *time.Timer
	for answer := range m.askAll(ctx, targets) {
		answers = append(answers, answer)
		if wanted := cmp.Or(m.cfg.ClusterID, answer.ClusterID); hurry == nil && answer.HasLeader && answer.ClusterID == wanted {
			hurry = time.AfterFunc(stragglerWait, cancel)
			defer hurry.Stop()
		}
	}
	slices.SortFunc(answers, func(a, b bootstrap.Answer) int {
		return cmp.Or(cmp.Compare(b.Asked.ID, a.Asked.ID), cmp.Compare(a.Asked.Address, b.Asked.Address))
	})
	return answers
}

func (m *Manager) adopt(cluster bootstrap.Greeting) error {
	// The file comes first: with it, a restart can finish whatever the directory is bound to.
	err := m.memory.save(remembered{HistoryID: cluster.HistoryID, HistoryRank: cluster.HistoryRank, Founders: cluster.Founders, Voters: cluster.Voters})
	if err != nil {
		return err
	}
	m.book.fill(cluster.Voters)
	m.publish() // Whoever is told of the cluster from now on must also be told where its voters are.
	if err := m.cfg.Dir.Adopt(cluster.ClusterID, cluster.HistoryID); err != nil {
		return fmt.Errorf("binding the data directory to cluster %s: %w", cluster.ClusterID, err)
	}
	return nil
}

func (m *Manager) newcomer() bootstrap.Newcomer {
	n := bootstrap.Newcomer{
		ID: m.self.ID, Voters: m.cfg.Voters, Servers: m.cfg.BootstrapServers, ClusterID: m.cfg.ClusterID,
		Listening: !m.listened.Load(),
	}
	if from := m.calledFrom.Load(); from != nil {
		n.CalledFrom = *from
	}
	return n
}

// noteCall notes that the voter at an address has called for a server.
func (m *Manager) noteCall(target voters.ID, from string) {
	if address, err := bootstrap.ParseAdvertised(from); err == nil && target.Node == m.self.Node && target != m.self.ID {
		m.calledFrom.Store(&address)
	}
}
