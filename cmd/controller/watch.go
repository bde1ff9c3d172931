package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/output"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// staleInterval is how often a following command looks whether it has lost touch.
const staleInterval = 250 * time.Millisecond

func init() { register(groupInspect, watchCommand) }

func watchCommand() *cobra.Command {
	var groups, kindNames []string
	var prefix string
	var initial bool
	cmd := clientCommand(withLink(&cobra.Command{Use: "watch", Short: "Print changes as they happen"}), func(s *session, _ []string) error {
		var kinds []client.Kind
		for _, name := range tidy(kindNames) {
			kind := client.Kind(pb.ChangeKind_value["CHANGE_KIND_"+strings.ToUpper(name)])
			if kind == 0 || kind > client.KindEvents || kind == client.KindHeartbeats && !s.json {
				return wrongUsage(fmt.Errorf("--kind is %q; write members, items, roles or events, or with -o json heartbeats", name))
			}
			kinds = append(kinds, kind)
		}
		return s.follow(func(ctx context.Context, view *client.View) error {
			state := view.State()
			changes := view.ChangesSince(ctx, state)
			if initial {
				changes = view.Changes(ctx)
			}
			note("Watching from revision %d.", state.Revision())
			table := output.NewTable(os.Stdout)
			for change := range changes {
				var err error
				if s.json {
					err = output.JSON(os.Stdout, change)
				} else {
					output.ChangeRows(table, change)
					err = table.Flush()
				}
				if err != nil {
					return err
				}
			}
			return view.Err()
		}, client.Group(tidy(groups)...), client.Prefix(prefix), client.Kinds(kinds...))
	})
	cmd.Flags().StringSliceVar(&groups, "group", nil, "only these groups")
	cmd.Flags().StringVar(&prefix, "prefix", "", "only items and roles whose keys and names begin so")
	cmd.Flags().StringSliceVar(&kindNames, "kind", []string{"members", "items", "roles", "events"}, "only these kinds of change")
	cmd.Flags().BoolVar(&initial, "initial", false, "print the present state first")
	return cmd
}

// tidy drops the spaces and empty entries of a list as it was typed.
func tidy(entries []string) (clean []string) {
	for _, entry := range entries {
		if entry = strings.TrimSpace(entry); entry != "" {
			clean = append(clean, entry)
		}
	}
	return clean
}

// follow runs use with a view until a stop signal, which is a success. Meanwhile it says when the
// view loses touch with the cluster, so that no news is not taken for good news.
func (s *session) follow(use func(context.Context, *client.View) error, options ...client.ViewOption) error {
	if err := s.reach(); err != nil {
		return err
	}
	var teller sync.WaitGroup
	defer teller.Wait()
	ctx, stop := untilStopped()
	defer stop()
	view, err := s.client.View(ctx, append(options, client.Link(s.link))...)
	if err == nil {
		defer view.Close()
		teller.Go(func() { tellStale(ctx, view) })
		err = use(ctx, view)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func tellStale(ctx context.Context, view *client.View) {
	ticks := time.Tick(staleInterval)
	for stale := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if view.Stale() == stale {
			continue
		}
		if stale = !stale; stale {
			note("Out of touch with the cluster since revision %d; trying again.", view.Revision())
		} else {
			note("In touch with the cluster again.")
		}
	}
}
