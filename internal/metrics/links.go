package metrics

import (
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func (g gauges) link(link membership.Link) {
	l := link.Describe()
	put := func(name, help string, value float64, labels ...string) {
		g.put("link_"+name, help, value, append(labels, "link", l.Name)...)
	}
	for state := pb.LinkState_LINK_STATE_OFF; state <= pb.LinkState_LINK_STATE_REFUSED; state++ {
		put("state", "Whether a link is in a state.", one(l.State == state), "state", membership.LinkStateName(state))
	}
	for name, on := range map[string]bool{"mirror": l.Mirror, "heartbeats": l.Heartbeats, "checkpoints": l.Checkpoints} {
		put("switch", "Whether a link's switch is on.", one(on), "switch", name)
	}
	put("members", "Members in a link's mirror.", float64(l.Members))
	put("items", "Items in a link's mirror.", float64(l.Items))
	put("upstream_revision", "The upstream's revision that a link's mirror shows.", float64(l.UpstreamRevision))
	if beat := l.LastHeartbeat; beat != nil && l.Heartbeats {
		put("last_heartbeat_timestamp_seconds", "When a link's heartbeat last reached the upstream.", float64(beat.Time.AsTime().UnixMilli())/1000)
		put("round_trip_seconds", "How long that heartbeat took.", beat.RoundTrip.AsDuration().Seconds())
		put("lag_revisions", "How many revisions the mirror was behind the upstream then.", float64(beat.Lag))
		put("lag_seconds", "How long the mirror had been behind the upstream then.", beat.LagTime.AsDuration().Seconds())
	}
}
