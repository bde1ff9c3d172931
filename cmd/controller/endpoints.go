package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/endpoints"
	"github.com/rollcall/rollcall/internal/output"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func init() { register(groupInspect, endpointsCommand) }

func endpointsCommand() *cobra.Command {
	var watch bool
	var script string
	cmd := readCommand(&cobra.Command{
		Use:   "endpoints GROUP",
		Short: "List a group's routable addresses, or act when they change",
		Long: `List the addresses of a group's routable members, one a line.

--exec runs a shell command at the start and after each change. It gets on stdin what would have been
printed, and the addresses in ROLLCALL_ENDPOINTS. A command that fails is run again.`,
		Example: `  controller endpoints web --exec 'cat > /run/web.addresses && systemctl reload my-proxy'`,
	}, func(s *session, args []string) error {
		group := args[0]
		if err := membership.CheckName("group", group); err != nil {
			return err
		}
		switch {
		case !watch && script == "":
			return list(s, s.cluster.ListEndpoints, &pb.ListEndpointsRequest{Group: group}, addressRows)
		case s.stale:
			return wrongUsage(errors.New("--stale is for a single read; --watch and --exec keep the last addresses while there is no quorum"))
		}
		return s.follow(func(ctx context.Context, view *client.View) error {
			return endpoints.Follow(ctx, view, group, s.json, func(set *pb.ListEndpointsResponse) error {
				var text strings.Builder
				if err := writeEndpoints(s, &text, set); err != nil {
					return err
				}
				if script != "" {
					err := endpoints.Exec(ctx, script, group, set, text.String())
					if err != nil && ctx.Err() == nil {
						note("The command failed (%v); it will be run again.", err)
						return endpoints.ErrRetry
					}
					return nil
				}
				if !s.json {
					text.WriteString("\n") // It ends the set, which may be empty.
				}
				_, err := fmt.Print(text.String())
				return err
			})
		}, client.Group(group), client.Kinds(client.KindMembers))
	})
	cmd.Flags().BoolVar(&watch, "watch", false, "print the addresses again, and a blank line, whenever they change")
	cmd.Flags().StringVar(&script, "exec", "", "watch, and run this shell `command` instead of printing")
	return withLink(cmd)
}

func writeEndpoints(s *session, w io.Writer, set *pb.ListEndpointsResponse) error {
	if s.json {
		return output.JSON(w, set)
	}
	table := output.NewTable(w)
	addressRows(table, set)
	return table.Flush()
}

func addressRows(t *output.Table, set *pb.ListEndpointsResponse) {
	for _, e := range set.Endpoints {
		t.Row(e.Address)
	}
}
