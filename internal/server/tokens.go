package server

import (
	"cmp"
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/rollcall/rollcall/internal/auth"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/feed"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// tokenWait is how long a node tries to catch up when it is shown a token that it does not know.
const tokenWait = 500 * time.Millisecond

// identify makes the holder of a visit's token, if it has one, its caller. A token is refused only
// by a node that has confirmed that it is current, so a new one works everywhere at once.
func (n *node) identify(ctx context.Context, v *visit) error {
	d := n.door
	if d.certs == nil {
		return nil
	}
	secret, err := auth.Bearer(v.authorization)
	if secret == "" {
		return err
	}
	holder := d.keys.Find(secret)
	if holder == nil {
		if !d.strangers.Take(1, false) {
			return errBusyStrangers
		}
		defer d.strangers.Give(1)
		ctx, cancel := context.WithTimeout(ctx, tokenWait)
		defer cancel()
		if _, _, err := n.readable(ctx, false); err != nil {
			return fault.NoQuorum.Errorf("node %d cannot check the access token, since it is not in touch with a leader", n.settings.NodeID)
		}
		n.syncTokens()
		if holder = d.keys.Find(secret); holder == nil {
			return auth.ErrBadToken
		}
	}
	v.caller, v.peer = holder, false
	return nil
}

func (n *node) syncTokens() {
	n.door.keys.Sync(func() (tokens []*pb.AccessToken) {
		n.role.Load().feed.Read(func(state *membership.State) { tokens = state.Tokens() })
		return tokens
	})
}

// followTokens keeps the keyring current. A record that is still being loaded may hold revoked tokens.
func (n *node) followTokens(ctx context.Context) error {
	for n.door.certs != nil && ctx.Err() == nil {
		r := n.role.Load()
		var changed <-chan struct{}
		if r.loaded {
			changed = r.feed.Changed(feed.Cursor{Revision: r.feed.Revision(), Filter: membership.Filter{Kinds: membership.KindTokens}})
			n.syncTokens()
		}
		select {
		case <-changed:
		case <-r.over:
		case <-ctx.Done():
		}
	}
	return nil
}

func withoutHash(token *pb.AccessToken) *pb.AccessToken {
	token = proto.CloneOf(token)
	token.Hash = nil
	return token
}

func (s *adminService) CreateToken(ctx context.Context, request *pb.CreateTokenRequest) (*pb.CreateTokenResponse, error) {
	if s.node.door.certs == nil {
		return nil, fault.Conflict.Errorf("access tokens need TLS, and without it every caller is an admin; start the nodes with --tls-dir")
	}
	grant, err := auth.NewGrant(request.Access, request.Groups, request.IdPrefixes, request.RolePrefixes)
	if grant.Level == auth.Node {
		err = fault.Invalid.Errorf("only a certificate can give a node's access; write reader, member or admin")
	}
	secret, hash := auth.NewSecret()
	token := &pb.AccessToken{Name: strings.TrimSpace(request.Name), Access: grant.Level.String(), Groups: grant.Groups, IdPrefixes: grant.IDPrefixes,
		RolePrefixes: grant.RolePrefixes, Created: timestamppb.Now(), CreatedBy: rpc.OriginOf(ctx).Actor, Hash: hash}
	if _, err := s.write(ctx, &storepb.Command{Op: &storepb.Command_CreateToken{CreateToken: token}}, cmp.Or(checkTokenName(token.Name), err)); err != nil {
		return nil, err
	}
	return &pb.CreateTokenResponse{Token: withoutHash(token), Secret: secret}, nil
}

// checkTokenName keeps a secret that was given for a name out of errors and events.
func checkTokenName(name string) error {
	if auth.IsSecret(name) {
		return fault.Invalid.Errorf("that is a token's secret; give its name, which \"controller tokens list\" shows")
	}
	return membership.CheckName("token's name", name)
}

func (s *adminService) ListTokens(ctx context.Context, _ *pb.ListTokensRequest) (*pb.ListTokensResponse, error) {
	r, _, err := s.node.readable(ctx, false)
	if err != nil {
		return nil, err
	}
	response := &pb.ListTokensResponse{}
	for _, token := range r.feed.Freeze().Tokens() {
		response.Tokens = append(response.Tokens, withoutHash(token))
	}
	return response, nil
}

func (s *adminService) RevokeToken(ctx context.Context, request *pb.RevokeTokenRequest) (*pb.RevokeTokenResponse, error) {
	revocation := &pb.RevokeTokenRequest{Name: strings.TrimSpace(request.Name)}
	result, err := s.write(ctx, &storepb.Command{Op: &storepb.Command_RevokeToken{RevokeToken: revocation}}, checkTokenName(revocation.Name))
	if err == nil {
		s.node.syncTokens()
	}
	return &pb.RevokeTokenResponse{Revision: result.Revision}, err
}
