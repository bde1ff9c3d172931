//go:build linux

package jepsen

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rollcall/rollcall/internal/backup"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
	"github.com/rollcall/rollcall/test/jepsen/history"
	"github.com/rollcall/rollcall/test/jepsen/rig"
)

// shortLease is the longest session timeout outside a stint, and so the hold of a new history.
const shortLease = 5 * time.Second

var toldRevision = regexp.MustCompile(` at revision (\d+),`)

func init() {
	faults["rolling-restart"] = fault{layer: aloneLayer, inject: func(in *injection) (string, error) {
		nodes := shuffled(in.dice, in.nodes)
		for _, n := range nodes {
			if err := in.await(func() error { return in.give(safeToStop(n)) }); err != nil {
				return n.Name, err
			}
			n.mayExit = true
			n.Term()
			in.revive(n)
		}
		return fmt.Sprint(names(nodes...)), nil
	}}
	// Work goes on after the backup, and then every disk is lost.
	faults["restore"] = newHistory(func(in *injection) (*node, []string, error) {
		file, heir := filepath.Join(in.t.TempDir(), "backup"), pick(in.dice, in.voters...)
		err := in.await(func() error {
			_, err := told(harness.CLI(in.t, "backup", file, "--bootstrap-servers", in.addresses()))
			return err
		})
		in.rest(in.between(0, lagTime))
		kill(in.nodes...)
		return heir, []string{"restore", file}, errors.Join(err, rig.Wipe(heir.Dir))
	})
	// A follower loses power, at times before the others, and their disks are lost.
	faults["recover"] = newHistory(func(in *injection) (*node, []string, error) {
		heir := in.leaderFirst(in.dice)[1]
		err := in.await(func() error { // It has every write so far.
			_, err := ask(heir.reads().GetRevision, &pb.GetRevisionRequest{})
			return err
		})
		if in.oneIn(2) {
			kill(heir)
			in.rest(in.between(0, lagTime))
		}
		kill(in.nodes...)
		_, cutErr := in.loseUnsynced(heir)
		return heir, []string{"recover", "--yes"}, errors.Join(err, cutErr)
	})
}

func safeToStop(n *node) order {
	return func(ctx context.Context, admin pb.AdminClient) error {
		answer, err := admin.SafeToStop(ctx, &pb.SafeToStopRequest{Id: n.ID})
		if err == nil && !answer.Safe {
			err = errors.New(answer.Reason)
		}
		return err
	}
}

// controller runs a command on a node's machine, whose rig must see what it writes and syncs.
func (r *run) controller(on *node, args ...string) (string, error) {
	return told(harness.Start(r.t, harness.Command{
		Name: "cli", Args: append([]string{harness.Binary()}, args...), Env: []string{rig.DirVariable + "=" + on.Dir},
	}).Result())
}

// told returns what a command told the operator, as an error if it failed.
func told(result harness.Result) (string, error) {
	if result.Code != 0 {
		return "", errors.New(result.Stderr)
	}
	return result.Stderr, nil
}

// newHistory makes a fault of a disaster, which kills every node and names the one on which the
// cluster begins again, with the command for that. It must keep the writes made before it began.
func newHistory(disaster func(*injection) (heir *node, command []string, err error)) fault {
	return fault{layer: aloneLayer, cutsMembers: true, inject: func(in *injection) (string, error) {
		if err := in.endStints(); err != nil {
			return "", err
		}
		in.onHeal(in.beginStints)
		b := history.Break{Promised: in.Now()}
		heir, command, err := disaster(in)
		if err != nil {
			return heir.Name, err
		}
		b.From = in.Now()
		said, err := in.controller(heir, append(command, "--data-dir", heir.Dir, "--node-id", fmt.Sprint(heir.ID), "--max-session-timeout", shortLease.String())...)
		if err != nil {
			return heir.Name, err
		}
		if !strings.Contains(said, "first "+shortLease.String()) || !toldRevision.MatchString(said) {
			return heir.Name, fmt.Errorf("the operator was told: %s", said)
		}
		b.Kept, _ = strconv.ParseUint(toldRevision.FindStringSubmatch(said)[1], 10, 64) // They are digits.
		// What the command has reported must outlast a power cut.
		if _, err := rig.PowerCut(heir.Dir, func() bool { return true }); err != nil {
			return heir.Name, err
		}
		seeded, err := backup.Inspect(heir.Dir)
		if err != nil {
			return heir.Name, err
		}
		b.Record, b.Until, err = recordOf(seeded.State), in.Now(), seeded.Close()
		in.Edit(func(h *history.History) { h.Breaks = append(h.Breaks, b) })
		for _, n := range without(in.nodes, heir) {
			err = errors.Join(err, rig.Wipe(n.Dir))
		}
		in.revive()
		return fmt.Sprintf("%s keeps revision %d", heir.Name, b.Kept), errors.Join(err, in.awaitMembers(steadyMembers, isSteady))
	}}
}

// steadyMembers is how many members must come back by themselves.
const steadyMembers = 2

func isSteady(m *pb.Member) bool {
	return m.Group == "steady" && m.State == pb.MemberState_MEMBER_STATE_ALIVE
}

// awaitMembers waits until exactly so many members are of a kind.
func (r *run) awaitMembers(want int, is func(*pb.Member) bool) error {
	return r.await(func() error {
		list, err := ask(r.nodes[0].reads().ListMembers, &pb.ListMembersRequest{})
		if found := slices.DeleteFunc(list.GetMembers(), func(m *pb.Member) bool { return !is(m) }); err == nil && len(found) != want {
			err = fmt.Errorf("%d members were awaited, and there are %v", want, found)
		}
		return err
	})
}
