//go:build linux

package jepsen

import (
	"fmt"
	"slices"
	"time"
)

const (
	// partitionHold outlasts an election, the new leader's grace and a short session.
	partitionHold = 2 * time.Second
	maxDelay      = 150 * time.Millisecond
)

func init() {
	// The leader, in a minority, is cut off from the other nodes. Clients still reach it.
	faults["partition-leader"] = fault{layer: networkLayer, hold: partitionHold, inject: func(in *injection) (string, error) {
		side := in.leaderFirst(in.dice)[:1+in.IntN(in.minority())]
		return in.cut(names(side...), names(without(in.nodes, side...)...), drop)
	}}
	// Any nodes are cut off from the rest, silently or with resets.
	faults["partition-random"] = fault{layer: networkLayer, inject: func(in *injection) (string, error) {
		nodes := shuffled(in.dice, running(in.nodes))
		at := 1 + in.IntN(len(nodes)-1)
		return in.cut(names(nodes[:at]...), names(nodes[at:]...), pick(in.dice, drop, reset))
	}}
	// Two sides, one with the leader, hear only a voter in the middle.
	faults["partition-bridge"] = fault{layer: networkLayer, inject: func(in *injection) (string, error) {
		voters := in.leaderFirst(in.dice)
		side := voters[:in.minority()]
		return in.cut(names(side...), names(without(in.nodes, voters[:len(side)+1]...)...), drop)
	}}
	// A voter can send but not hear, or hear but not send.
	faults["partition-one-way"] = fault{layer: networkLayer, inject: func(in *injection) (string, error) {
		victim := in.victim(in.dice)
		sides := shuffled(in.dice, [][]string{names(victim), names(without(in.nodes, victim)...)})
		return in.cut(sides[0], sides[1], dropOneWay)
	}}
	// Some clients lose every node.
	faults["partition-members"] = fault{layer: networkLayer, cutsMembers: true, inject: func(in *injection) (string, error) {
		clients := shuffled(in.dice, in.network.clients())
		return in.cut(clients[:len(clients)/2+in.IntN(len(clients)/2+1)], names(in.nodes...), pick(in.dice, drop, reset))
	}}
	// Every client loses one voter, silently, and must go through the others.
	faults["partition-detour"] = fault{layer: networkLayer, hold: partitionHold, inject: func(in *injection) (string, error) {
		return in.cut(names(in.victim(in.dice)), in.network.clients(), drop)
	}}
	faults["delay"] = fault{layer: networkLayer, needsProxy: true, inject: func(in *injection) (string, error) {
		rules := in.allLinks(delay)
		most := in.between(maxDelay/10, maxDelay)
		for i := range rules {
			rules[i].delay = in.between(time.Millisecond, most)
		}
		return fmt.Sprintf("every link, by up to %v each way", most.Round(time.Millisecond)), in.impose(rules)
	}}
	faults["loss"] = fault{layer: networkLayer, cutsMembers: true, inject: func(in *injection) (string, error) {
		return "every link", in.impose(in.allLinks(lose))
	}}
}

func (in *injection) allLinks(e effect) []rule {
	nodes := names(in.nodes...)
	rules := between(in.network.clients(), nodes, e)
	return append(rules, slices.DeleteFunc(between(nodes, nodes, e), func(r rule) bool { return r.from > r.to })...)
}

func (in *injection) cut(side, others []string, e effect) (string, error) {
	how := map[effect]string{drop: "-x-", dropOneWay: "-x>", reset: "-reset-"}[e]
	return fmt.Sprint(side, how, others), in.impose(between(side, others, e))
}

// impose returns once traffic has met the rules.
func (in *injection) impose(rules []rule) error {
	hits, lift := in.network.impose(rules)
	in.onHeal(func() error {
		lift()
		return nil
	})
	return in.awaitHitSince(0, hits)
}
