package metrics

import (
	"crypto/x509"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/health"
	"github.com/rollcall/rollcall/internal/overload"
	"github.com/rollcall/rollcall/internal/version"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
)

// maxGroups bounds the groups that get series of their own, since members choose their names.
const maxGroups = 100

// A Sample is what a node knows of itself at one moment.
type Sample struct {
	Settings  config.Settings
	ClusterID string
	// Leader is nil unless the node is in touch with one.
	Leader *pb.LeaderHint
	Raft   raftnode.Status
	// Quorum is nil unless the node leads.
	Quorum *pb.DescribeQuorumResponse
	// Record must not change while it is read.
	Record *membership.State
	Health *health.Report

	Connections overload.Stats
	// The shares of --max-calls and --max-streams that are in use.
	CallsUsed, StreamsUsed float64
	// Chain leads from the node's certificate to its CA. It is empty without TLS.
	Chain []*x509.Certificate
}

// A sampler describes nothing in advance, which makes it an unchecked collector: which series
// exist depends on whether the node leads.
type sampler func() Sample

func (sampler) Describe(chan<- *prometheus.Desc) {}

func (sample sampler) Collect(out chan<- prometheus.Metric) {
	s := sample()
	g := gauges(out)
	g.node(s)
	g.load(s)
	g.certificates(s.Chain)
	g.record(s.Record, s.Settings)
	if s.Quorum != nil {
		g.quorum(s.Quorum)
	}
}

type gauges chan<- prometheus.Metric

// put reports a gauge. Its labels are pairs of name and value.
func (g gauges) put(name, help string, value float64, labels ...string) {
	constant := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		constant[labels[i]] = labels[i+1]
	}
	g <- prometheus.MustNewConstMetric(prometheus.NewDesc("rollcall_"+name, help, nil, constant), prometheus.GaugeValue, value)
}

func one(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (g gauges) node(s Sample) {
	g.put("node_info", "Which node this is.", 1,
		"node", strconv.Itoa(int(s.Settings.NodeID)), "cluster_id", s.ClusterID, "version", version.String())
	g.put("has_leader", "Whether this node is in touch with a leader.", one(s.Leader != nil))
	g.put("is_leader", "Whether this node leads.", one(s.Raft.IsLeader))
	g.put("is_voter", "Whether this node is a voter.", one(s.Raft.IsVoter))
	g.put("term", "The latest term that this node knows.", float64(max(s.Raft.Term, s.Leader.GetTerm())))
	g.put("raft_last_index", "The last entry in this node's log.", float64(s.Raft.LastIndex))
	g.put("raft_commit_index", "The last entry that this node knows to be committed.", float64(s.Raft.CommitIndex))
	g.put("raft_applied_index", "The last entry that this node has applied.", float64(s.Raft.AppliedIndex))
	g.put("raft_snapshot_index", "The last entry in this node's latest snapshot.", float64(s.Raft.SnapshotIndex))
	for name, detail := range s.Health.Details {
		g.put("health_check", "Whether a health check passes.", one(detail.Healthy), "check", name)
	}
}

func (g gauges) load(s Sample) {
	c := s.Connections
	for kind, count := range map[string]int{"new": c.Strangers, "client": c.Clients, "peer": c.Peers} {
		g.put("connections", "Open connections on both ports.", float64(count), "kind", kind)
	}
	g <- prometheus.MustNewConstMetric(prometheus.NewDesc("rollcall_connections_dropped_total",
		"Connections that the node closed as silent, slow, surplus or no longer trusted.", nil, nil), prometheus.CounterValue, float64(c.Dropped))
	const help = "How much of a limit on load is used; new work is refused at 1."
	g.put("load_ratio", help, float64(c.Clients)/float64(max(1, c.MaxClients)), "limit", "max-connections")
	g.put("load_ratio", help, s.StreamsUsed, "limit", "max-streams")
	g.put("load_ratio", help, s.CallsUsed, "limit", "max-calls")
	g.put("load_ratio", help, float64(c.Bytes)/float64(s.Settings.MaxTransitBytes), "limit", "max-transit-bytes")
}

func (g gauges) certificates(chain []*x509.Certificate) {
	const name, help = "certificate_expiry_timestamp_seconds", "When the node's certificate, or the first of its issuers', expires."
	if len(chain) > 0 {
		g.put(name, help, float64(chain[0].NotAfter.Unix()), "certificate", "node")
	}
	if len(chain) > 1 {
		first := slices.MinFunc(chain[1:], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		g.put(name, help, float64(first.NotAfter.Unix()), "certificate", "ca")
	}
}

func (g gauges) record(record *membership.State, limits config.Settings) {
	var all membership.Counts
	groups := 0
	for group, counts := range record.Groups() {
		for state, count := range counts {
			all[state] += count
		}
		if groups++; groups <= maxGroups {
			g.byState("group_members", "Members by group and state, for the first 100 groups by name.", counts, "group", group)
		}
	}
	g.byState("members", "Members by state.", all)
	vacant, used := 0, record.Usage()
	for role := range record.Roles("", "") {
		if role.Primary == "" && len(role.Candidates) > 0 {
			vacant++
		}
	}
	g.put("groups", "Groups that have members.", float64(groups))
	g.put("revision", "The revision that this node serves.", float64(record.Revision()))
	g.put("items", "Items, the retained ones included.", float64(record.ItemCount()))
	g.put("roles", "Roles.", float64(record.RoleCount()))
	g.put("roles_vacant", "Roles that have candidates and no primary.", float64(vacant))
	g.put("state_bytes", "The size of the replicated state.", float64(used.Bytes))
	for _, link := range record.Links() {
		g.link(link)
	}
	const help = "How much of a limit is used; growth is refused at 1."
	g.put("limit_used_ratio", help, float64(used.Members)/float64(limits.MaxMembers), "limit", "max-members")
	g.put("limit_used_ratio", help, float64(used.Items)/float64(limits.MaxItems), "limit", "max-items")
	g.put("limit_used_ratio", help, float64(used.Bytes)/float64(limits.MaxStateBytes), "limit", "max-state-bytes")
}

func (g gauges) byState(name, help string, counts membership.Counts, labels ...string) {
	for state := pb.MemberState_MEMBER_STATE_ALIVE; int(state) < len(counts); state++ {
		g.put(name, help, float64(counts[state]), append(labels, "state", membership.StateName(state))...)
	}
}

func (g gauges) quorum(q *pb.DescribeQuorumResponse) {
	g.put("voters", "Voters.", float64(len(q.Voters)))
	g.put("observers", "Observers that the leader knows.", float64(len(q.Observers)))
	g.put("failures_tolerated", "How many more voters may fail before the majority is lost.", float64(q.FailuresTolerated))
	for _, voter := range q.Voters {
		id := strconv.Itoa(int(voter.Id))
		g.put("voter_reachable", "Whether the leader has heard from a voter lately.", one(voter.Reachable), "voter", id)
		g.put("voter_lag_entries", "How far a voter's log is behind the leader's.", float64(voter.Lag), "voter", id)
	}
}
