package membership

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// MaxTokens is the limit on access tokens.
const MaxTokens = 1024

// Tokens returns the access tokens with their hashes, in order of name. The list must not be modified.
func (s *State) Tokens() []*pb.AccessToken { return s.tokens }

func (s *State) findToken(name string) (int, bool) {
	return slices.BinarySearchFunc(s.tokens, name, func(t *pb.AccessToken, name string) int { return strings.Compare(t.Name, name) })
}

func (s *State) changeTokens(revoked []string, created []*pb.AccessToken) {
	if len(revoked)+len(created) == 0 {
		return
	}
	s.tokens = keep(s.tokens, func(t *pb.AccessToken) bool { return !slices.Contains(revoked, t.Name) })
	for _, t := range created {
		if i, found := s.findToken(t.Name); found {
			s.tokens[i] = t
		} else {
			s.tokens = slices.Insert(s.tokens, i, t)
		}
	}
}

func (m *Machine) createToken(t *pb.AccessToken) *fault.Error {
	if _, taken := m.state.findToken(t.GetName()); taken {
		return fault.Conflict.Errorf("there is an access token named %q already; revoke it, or choose another name", t.Name)
	}
	if len(m.state.tokens) >= MaxTokens {
		return fault.Full.Errorf("the cluster has %d access tokens, which is the limit; revoke some, or use certificates", MaxTokens)
	}
	c := m.step()
	c.Tokens = append(c.Tokens, t)
	m.state.changeTokens(nil, c.Tokens)
	m.event(pb.EventKind_EVENT_KIND_ADMIN, nil, "", fmt.Sprintf("an operator created the %s token %q", t.Access, t.Name))
	return nil
}

func (m *Machine) revokeToken(name string) *fault.Error {
	if _, found := m.state.findToken(name); !found {
		return fault.NotFound.Errorf("there is no access token named %q; \"controller tokens list\" shows the names", name)
	}
	c := m.step()
	c.RevokedTokens = append(c.RevokedTokens, name)
	m.state.changeTokens(c.RevokedTokens, nil)
	m.event(pb.EventKind_EVENT_KIND_ADMIN, nil, "", fmt.Sprintf("an operator revoked the token %q", name))
	return nil
}

func (c *chunker) tokens(at Place) {
	from, _ := c.state.findToken(at.Key)
	for _, t := range c.state.tokens[from:] {
		if !c.room(proto.Size(t), t.Name, "") {
			return
		}
		c.change.Tokens = append(c.change.Tokens, t)
	}
}
