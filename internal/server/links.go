package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/feed"
	"github.com/rollcall/rollcall/internal/health"
	"github.com/rollcall/rollcall/internal/links"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func (n *node) linksConfig() links.Config {
	return links.Config{Replica: n.replica, ClusterID: func() string { return n.role.Load().ClusterID }, Capacity: n.capacity(),
		RequestTimeout: n.settings.RequestTimeout, RetryBackoff: n.settings.RetryBackoff, Logger: n.log}
}

func (s *adminService) SetLink(ctx context.Context, request *pb.SetLinkRequest) (*pb.Link, error) {
	clean, invalid := links.Clean(request)
	r, err := s.node.leading()
	if err = cmp.Or(invalid, err); err != nil {
		return nil, err
	}
	if err := s.node.linksConfig().Probe(ctx, clean); err != nil {
		return nil, err
	}
	result, err := r.applyAsAdmin(ctx, &storepb.Command{Op: &storepb.Command_SetLink{SetLink: clean}})
	return result.Link, err
}

func (s *adminService) RemoveLink(ctx context.Context, request *pb.RemoveLinkRequest) (*pb.RemoveLinkResponse, error) {
	result, err := s.write(ctx, &storepb.Command{Op: &storepb.Command_RemoveLink{RemoveLink: known(request)}}, membership.CheckLinkName(request.Name))
	return &pb.RemoveLinkResponse{Revision: result.Revision}, err
}

func (s *clusterService) ListLinks(ctx context.Context, request *pb.ListLinksRequest) (*pb.ListLinksResponse, error) {
	return readState(ctx, s.node, request.Stale, func(state *membership.State, age *durationpb.Duration) (*pb.ListLinksResponse, error) {
		response := &pb.ListLinksResponse{Revision: state.Revision(), Age: age}
		for _, link := range state.Links() {
			response.Links = append(response.Links, link.Describe())
		}
		return response, nil
	})
}

func (s *clusterService) TranslateCursor(ctx context.Context, request *pb.TranslateCursorRequest) (*pb.TranslateCursorResponse, error) {
	if err := membership.CheckLinkName(request.Link); err != nil {
		return nil, err
	}
	return readState(ctx, s.node, false, func(state *membership.State, _ *durationpb.Duration) (*pb.TranslateCursorResponse, error) {
		cursor, checkpoint, err := feed.Translate(state, s.node.role.Load().history, request.Link, request.Cursor)
		return &pb.TranslateCursorResponse{Cursor: cursor.String(), Checkpoint: checkpoint}, err
	})
}

// readRecord is readState for a request that may name a link, whose mirror it then answers from.
func readRecord[T any](ctx context.Context, n *node, request recordRequest, answer func(*membership.State, *durationpb.Duration) (T, error)) (T, error) {
	return readState(ctx, n, request.GetStale(), func(state *membership.State, age *durationpb.Duration) (none T, err error) {
		if state, err = state.Mirror(request.GetLink()); err != nil {
			return none, err
		}
		return answer(state, age)
	})
}

type recordRequest interface {
	GetStale() bool
	GetLink() string
}

// checkLinks names no address and no cause, since anyone may read a health check.
func (n *node) checkLinks(context.Context) error {
	var troubles []string
	err := health.ErrNothingToCheck
	n.role.Load().feed.Read(func(state *membership.State) {
		for _, link := range state.Links() {
			err = nil
			if l := link.Record; l.State >= pb.LinkState_LINK_STATE_STALE {
				troubles = append(troubles, fmt.Sprintf("link %s is %s", l.Name, membership.LinkStateName(l.State)))
			}
		}
	})
	if len(troubles) > 0 {
		return errors.New(strings.Join(troubles, ", ") + "; 'controller links' gives the cause")
	}
	return err
}
