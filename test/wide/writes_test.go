//go:build linux

package wide

import (
	"fmt"
	"net/url"
	"strings"
	"time"

	"google.golang.org/grpc"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// writes time one caller that has the cluster to itself.
func writes(s *site) []feature {
	id, key, serial := s.probe.id, s.probe.keys()[0], 0
	post := func(verb, fields string) []byte {
		return s.fetch("/v1/members/"+url.PathEscape(id)+"/"+verb, fmt.Sprintf(`{"epoch":%d,"incarnation":%q%s}`, s.probeEpoch, incarnation, fields))
	}
	written := func(put func(value string)) trial {
		return func() time.Duration {
			serial++
			took := timed(func() { put(fmt.Sprint(serial)) })
			items, err := s.leader.Cluster().ListItems(s.ctx, &pb.ListItemsRequest{Key: key})
			must(s, err)
			s.expect(inMessage(items, "value"), []string{fmt.Sprint(serial)})
			return took
		}
	}
	write := s.overGRPC(func(conn grpc.ClientConnInterface) trial {
		return written(func(value string) {
			_, err := pb.NewMembersClient(conn).Announce(s.ctx, &pb.AnnounceRequest{Id: id, Epoch: s.probeEpoch, Incarnation: incarnation, Put: []*pb.Item{{Key: key, Value: value}}})
			must(s, err)
		})
	})
	write[byHTTP] = written(func(value string) { post("items", fmt.Sprintf(`,"put":[{"key":%q,"value":%q}]`, key, value)) })

	interval := []string{fmt.Sprint((lease / 4).Seconds(), "s")}
	beat := s.overGRPC(func(conn grpc.ClientConnInterface) trial {
		return s.checked(func() []byte {
			answer, err := pb.NewMembersClient(conn).Heartbeat(s.ctx, &pb.HeartbeatRequest{Id: id, Epoch: s.probeEpoch, Incarnation: incarnation})
			must(s, err)
			return fmt.Append(nil, answer.HeartbeatInterval.Seconds, "s")
		}, func(text []byte) []string { return strings.Fields(string(text)) }, interval)
	})
	beat[byHTTP] = s.checked(func() []byte { return post("heartbeat", "") }, func(text []byte) []string { return inJSON(text, "heartbeatInterval") }, interval)
	return []feature{{"a lone write", write}, {"a lone beat", beat}}
}
