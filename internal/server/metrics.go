package server

import (
	"context"

	"github.com/rollcall/rollcall/internal/metrics"
)

// sample reads the node for one scrape.
func (n *node) sample() metrics.Sample {
	report, r := n.health.Report(), n.role.Load()
	sample := metrics.Sample{Settings: n.settings, ClusterID: r.ClusterID, Leader: r.Leader, Raft: n.raft.Status(), Record: r.feed.Freeze(), Health: report}
	sample.Connections, sample.CallsUsed, sample.StreamsUsed = n.door.gate.Stats(), n.door.calls.Used(), n.door.streams.Used()
	if n.door.certs != nil {
		sample.Chain = n.door.certs.Current().Chain
	}
	if r.leadership != nil {
		ctx, cancel := context.WithTimeout(n.ctx, probeTime)
		defer cancel()
		// A node that has just stopped leading has no quorum to describe.
		sample.Quorum, _ = n.quorum.Describe(ctx, r.leadership)
	}
	return sample
}
