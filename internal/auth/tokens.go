package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// secretPrefix begins every token, so that scanners can find one that has leaked.
	secretPrefix = "rollcall_"
	// secretDigits of base 32 follow it, at least.
	secretDigits = 26
)

// IsSecret reports whether the text has the form of a token.
func IsSecret(text string) bool {
	digits, found := strings.CutPrefix(text, secretPrefix)
	return found && len(digits) >= secretDigits && strings.ToUpper(digits) == digits
}

// ErrBadToken refuses a token, and does not repeat it.
var ErrBadToken = fault.Unauthenticated.Errorf("the access token is unknown or revoked; an admin can make one with \"controller tokens create\"")

// NewSecret makes up a token, and returns it with its hash. It has 128 random bits or more, so a
// fast hash is as good as a slow one.
func NewSecret() (secret string, hash []byte) {
	secret = secretPrefix + rand.Text()
	sum := sha256.Sum256([]byte(secret))
	return secret, sum[:]
}

// Bearer returns the token in the values of an Authorization header, or "" if there are none.
func Bearer(header []string) (string, error) {
	if len(header) == 0 {
		return "", nil
	}
	scheme, secret, _ := strings.Cut(strings.TrimSpace(header[0]), " ")
	if secret = strings.TrimSpace(secret); len(header) > 1 || !strings.EqualFold(scheme, "Bearer") || secret == "" {
		return "", fault.Unauthenticated.Errorf("the Authorization header must be given once, as \"Bearer TOKEN\"")
	}
	if !IsSecret(secret) {
		return "", ErrBadToken
	}
	return secret, nil
}

type heldToken struct {
	valid  context.Context
	revoke context.CancelFunc
}

// Revoked reports whether the caller's token has been revoked.
func (c *Caller) Revoked() bool { return c.token != nil && c.token.valid.Err() != nil }

// OnRevoked calls end, on a goroutine of its own, if the caller's token is revoked before stop is called.
func (c *Caller) OnRevoked(end func()) (stop func() bool) {
	if c.token == nil {
		return func() bool { return false }
	}
	return context.AfterFunc(c.token.valid, end)
}

// A Keyring knows the holders of a cluster's tokens. The zero value is empty. It is safe for
// concurrent use, and Find takes no lock.
type Keyring struct {
	byHash atomic.Pointer[map[string]*Caller]

	mu     sync.Mutex
	synced []*pb.AccessToken
}

// Find returns the holder of a token, or nil.
func (k *Keyring) Find(secret string) *Caller {
	sum := sha256.Sum256([]byte(secret))
	return k.holders()[string(sum[:])]
}

func (k *Keyring) holders() map[string]*Caller {
	if holders := k.byHash.Load(); holders != nil {
		return *holders
	}
	return nil
}

// Sync takes over the tokens that current returns, and revokes all others. Calls take turns, so an
// older list never replaces a newer one.
func (k *Keyring) Sync(current func() []*pb.AccessToken) {
	k.mu.Lock()
	defer k.mu.Unlock()
	tokens := current()
	if slices.Equal(tokens, k.synced) {
		return
	}
	old, next := k.holders(), make(map[string]*Caller, len(tokens))
	for _, t := range tokens {
		if holder := old[string(t.Hash)]; holder != nil {
			next[string(t.Hash)] = holder
		} else if grant, err := NewGrant(t.Access, t.Groups, t.IdPrefixes, t.RolePrefixes); err == nil { // A later release's kind gets nothing.
			held := &heldToken{}
			held.valid, held.revoke = context.WithCancel(context.Background())
			next[string(t.Hash)] = &Caller{Grant: grant, Name: "token:" + t.Name, token: held}
		}
	}
	k.synced = tokens
	k.byHash.Store(&next)
	for hash, holder := range old {
		if next[hash] == nil {
			holder.token.revoke()
		}
	}
}
