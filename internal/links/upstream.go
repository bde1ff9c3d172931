package links

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// maxReasonBytes bounds what an upstream can have written into this cluster's record.
const maxReasonBytes = 1 << 10

var errItself = fault.WrongCluster.Errorf("the upstream is this cluster itself; give the addresses of another one")

// An upstream is one task's way to the other cluster.
type upstream struct {
	Config
	addresses   string
	credentials *pb.LinkCredentials
	// client is nil until it is needed, and again after a refusal, so that it forgets whom it met.
	client *client.Client
}

func (l *link) newUpstream() *upstream {
	return &upstream{Config: l.Config, addresses: l.settings.Upstream, credentials: l.credentials}
}

// reach returns once a leader of the right cluster is known. The pinned id may be empty.
func (u *upstream) reach(ctx context.Context, pinned string) error {
	if u.client == nil {
		secure, err := tlsConfig(u.credentials)
		if err != nil {
			return err
		}
		u.client, err = client.New(u.addresses, client.WithClusterID(pinned), client.WithTLS(secure), client.WithToken(u.credentials.GetToken()),
			client.WithRequestTimeout(u.RequestTimeout), client.WithRetryBackoff(u.RetryBackoff),
			client.WithDialOptions(grpc.WithDefaultCallOptions(grpc.ForceCodecV2(rpc.WaryCodec))))
		if err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	answer, err := u.client.Leader(ctx)
	switch {
	case errors.Is(err, fault.WrongCluster):
		return fault.WrongCluster.Errorf("the upstream is not the cluster that the link is pinned to; to follow another, set the upstream's cluster id: %v", err)
	case err == nil && answer.ClusterId == u.ClusterID():
		return errItself
	}
	return err
}

// explain returns the condition that a failure puts a task in. Any reader may see it, so it holds
// no token, even if the upstream has echoed one.
func (u *upstream) explain(err error) *pb.LinkCondition {
	state, reason := pb.LinkState_LINK_STATE_STALE, err.Error()
	switch fault.From(err).Reason {
	case fault.Full:
		state = pb.LinkState_LINK_STATE_FULL
	case fault.Unauthenticated, fault.Denied:
		state, reason = pb.LinkState_LINK_STATE_REFUSED, "the upstream refuses the link's credentials: "+reason
	case fault.WrongCluster:
		state = pb.LinkState_LINK_STATE_REFUSED
	}
	if state == pb.LinkState_LINK_STATE_REFUSED {
		u.close()
	}
	if token := u.credentials.GetToken(); token != "" {
		reason = strings.ReplaceAll(reason, token, "(the token)")
	}
	return &pb.LinkCondition{State: state, Reason: strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")}
}

func (u *upstream) close() {
	if u.client != nil {
		_ = u.client.Close() // It never fails.
		u.client = nil
	}
}
