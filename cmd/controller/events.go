package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/output"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func init() { register(groupInspect, eventsCommand) }

func eventsCommand() *cobra.Command {
	var since time.Duration
	request := &pb.ListEventsRequest{}
	cmd := readCommand(&cobra.Command{Use: "events", Short: "List what happened recently, and why"}, func(s *session, _ []string) error {
		if since != 0 {
			request.Since = durationpb.New(since)
		}
		return list(s, s.cluster.ListEvents, request, func(t *output.Table, p *pb.ListEventsResponse) {
			for _, e := range p.Events {
				reason := e.Reason
				if e.Actor != "" {
					reason += " (by " + e.Actor + ")"
				}
				t.Row(output.Time(e.Time), fmt.Sprint(e.Revision), output.Enum(e.Kind, "EVENT_KIND_"), e.MemberId, e.Role, reason)
			}
		}, "TIME", "REVISION", "EVENT", "MEMBER", "ROLE", "REASON")
	})
	cmd.Flags().Var(config.Interval(&since), "since", "only events at most this old")
	cmd.Flags().StringVar(&request.Member, "member", "", "only events of the member with this `id`")
	return cmd
}
