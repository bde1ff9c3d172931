package main

import (
	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/internal/output"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func init() { register(groupInspect, itemsCommand) }

func itemsCommand() *cobra.Command {
	request := &pb.ListItemsRequest{}
	cmd := readCommand(withLink(&cobra.Command{Use: "items", Short: "List who serves what"}), func(s *session, _ []string) error {
		return list(s, s.cluster.ListItems, request, func(t *output.Table, p *pb.ListItemsResponse) {
			for _, item := range p.Items {
				t.Row(item.Key, item.MemberId, item.Value)
			}
		}, "KEY", "MEMBER", "VALUE")
	})
	cmd.Flags().StringVar(&request.Prefix, "prefix", "", "only keys that begin so")
	cmd.Flags().StringVar(&request.Key, "key", "", "only this key")
	cmd.Flags().StringVar(&request.Member, "member", "", "only the items of the member with this `id`")
	cmd.Flags().BoolVar(&request.Retained, "retained", false, "also the hidden items of dead and departed members")
	return cmd
}
