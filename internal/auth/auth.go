// Package auth says who a caller is and what it may do, from its certificate or its access token.
//
// Both state a Grant: a level and, for a member, a scope. Whatever states none gets nothing.
package auth

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rollcall/rollcall/internal/fault"
)

// A Level is a kind of caller. Each may do all that the ones before it may.
type Level uint8

const (
	// Nobody is the zero Level. No caller may do what needs it.
	Nobody Level = iota
	// Anyone has shown no credentials.
	Anyone
	// Reader reads the record.
	Reader
	// Member also acts as the members in its scope.
	Member
	// Admin acts as any member, and as an operator.
	Admin
	// Node also calls the peer RPCs, and speaks for the callers whose calls it forwards.
	Node
)

var levelNames = [...]string{"nobody", "anyone", "reader", "member", "admin", "node"}

func (l Level) String() string { return levelNames[l] }

// Allows reports whether a caller of this level may do what needs the other.
func (l Level) Allows(needed Level) bool { return needed != Nobody && l >= needed }

const (
	// Scheme begins the URI by which a certificate states its Grant.
	Scheme = "rollcall"
	// anyName stands for every group, or ends a prefix.
	anyName = "*"

	maxScopeEntries = 64
	maxNameBytes    = 255
)

// A Grant is what a certificate or a token allows.
type Grant struct {
	Level Level
	// A member registers in one of Groups, with an id that has one of IDPrefixes if there are any,
	// and stands only for roles that have one of RolePrefixes.
	Groups, IDPrefixes, RolePrefixes []string
}

// NewGrant checks a grant as people write it.
func NewGrant(level string, groups, idPrefixes, rolePrefixes []string) (Grant, error) {
	found := slices.Index(levelNames[:], strings.ToLower(strings.TrimSpace(level)))
	if found < int(Reader) {
		return Grant{}, fault.Invalid.Errorf("%q is not a kind of access; write reader, member or admin", level)
	}
	g := Grant{Level(found), tidy(groups), tidy(idPrefixes), tidy(rolePrefixes)}
	scope := slices.Concat(g.Groups, g.IDPrefixes, g.RolePrefixes)
	switch {
	case g.Level != Member && len(scope) > 0:
		return Grant{}, fault.Invalid.Errorf("only a member can be limited to groups and prefixes; leave them out for %s access", g.Level)
	case g.Level == Member && len(g.Groups) == 0:
		return Grant{}, fault.Invalid.Errorf("a member needs at least one group; write %s for any", anyName)
	case len(scope) > maxScopeEntries:
		return Grant{}, fault.TooLarge.Errorf("%d groups and prefixes were given, and the limit is %d", len(scope), maxScopeEntries)
	}
	for _, entry := range scope {
		if len(entry) > maxNameBytes || !utf8.ValidString(entry) || strings.ContainsFunc(entry, unicode.IsControl) {
			return Grant{}, fault.Invalid.Errorf("a group or prefix must be plain text of at most %d bytes, and %.40q is not", maxNameBytes, entry)
		}
	}
	return g, nil
}

func tidy(list []string) (entries []string) {
	for _, entry := range list {
		if entry = strings.TrimSpace(entry); entry != "" && !slices.Contains(entries, entry) && len(entries) <= maxScopeEntries {
			entries = append(entries, entry)
		}
	}
	return entries
}

// The keys of a grant's URI.
const (
	groupKey      = "group"
	idPrefixKey   = "id-prefix"
	rolePrefixKey = "role-prefix"
)

// URI returns the grant as a certificate states it, such as rollcall://member?group=web.
func (g Grant) URI() *url.URL {
	query := url.Values{groupKey: g.Groups, idPrefixKey: g.IDPrefixes, rolePrefixKey: g.RolePrefixes}
	return &url.URL{Scheme: Scheme, Host: g.Level.String(), RawQuery: query.Encode()}
}

func parseURI(uri *url.URL) (Grant, error) {
	query, err := url.ParseQuery(uri.RawQuery)
	if err != nil {
		return Grant{}, err
	}
	if uri.User != nil || uri.Fragment != "" || strings.Trim(uri.Path, "/") != "" {
		return Grant{}, fmt.Errorf("only a query may follow %s://%s", Scheme, uri.Host)
	}
	for key := range query {
		if key != groupKey && key != idPrefixKey && key != rolePrefixKey {
			return Grant{}, fmt.Errorf("%q is not one of %s, %s and %s", key, groupKey, idPrefixKey, rolePrefixKey)
		}
	}
	return NewGrant(uri.Host, query[groupKey], query[idPrefixKey], query[rolePrefixKey])
}

// GrantOf returns what a certificate states. It does not verify the certificate.
func GrantOf(cert *x509.Certificate) (Grant, error) {
	ours := slices.DeleteFunc(slices.Clone(cert.URIs), func(uri *url.URL) bool { return uri.Scheme != Scheme })
	if len(ours) != 1 {
		return Grant{}, fmt.Errorf("it must have exactly one URI such as %s://reader among its alternative names, and has %d", Scheme, len(ours))
	}
	grant, err := parseURI(ours[0])
	if err != nil {
		return Grant{}, fmt.Errorf("its URI %s is not valid: %w", ours[0], err)
	}
	return grant, nil
}

// HasGroup reports whether a member's grant covers the group.
func (g Grant) HasGroup(group string) bool {
	return slices.Contains(g.Groups, group) || g.AnyGroup()
}

// AnyGroup reports whether a member's grant covers every group.
func (g Grant) AnyGroup() bool { return slices.Contains(g.Groups, anyName) }

// HasID reports whether a member's grant covers the id.
func (g Grant) HasID(id string) bool { return len(g.IDPrefixes) == 0 || hasPrefix(id, g.IDPrefixes) }

// HasRole reports whether a member's grant covers the role.
func (g Grant) HasRole(role string) bool { return hasPrefix(role, g.RolePrefixes) }

func hasPrefix(name string, prefixes []string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(name, strings.TrimSuffix(prefix, anyName)) {
			return true
		}
	}
	return false
}

// A Caller is the holder of a certificate or token, or of neither. It is never modified.
type Caller struct {
	Grant
	// Name is for logs and events, such as "cert:alice" or "token:ci".
	Name string
	// lacks says why a caller has no access.
	lacks string
	// token is nil unless the caller showed one.
	token *heldToken
}

var (
	// Trusted is every caller of a node without TLS.
	Trusted = &Caller{Grant: Grant{Level: Node}, Name: "anonymous"}
	// Stranger has shown no credentials.
	Stranger = &Caller{Grant: Grant{Level: Anyone}, Name: "anonymous",
		lacks: "no credentials were given; present a client certificate, or an access token as \"Authorization: Bearer TOKEN\""}
)

// FromCertificate returns the holder of a verified certificate.
func FromCertificate(cert *x509.Certificate) *Caller {
	name := cert.Subject.CommonName
	if name == "" && len(cert.DNSNames) > 0 {
		name = cert.DNSNames[0]
	}
	c := &Caller{Name: "cert:" + strings.ToValidUTF8(cmp.Or(name, cert.SerialNumber.Text(16)), "?")}
	var err error
	if c.Grant, err = GrantOf(cert); err != nil {
		c.Level, c.lacks = Anyone, fmt.Sprintf("the certificate %q gives no access: %v", name, err)
	}
	return c
}

// May returns nil if the caller's level allows what needs the given one, and else the refusal.
func (c *Caller) May(needed Level, what string) error {
	switch {
	case c.Revoked():
		return ErrBadToken
	case c.Level.Allows(needed):
		return nil
	case needed == Nobody:
		return fault.Denied.Errorf("%s is open to nobody: the node's table of policies has no rule for it", what)
	case c.lacks != "":
		return fault.Unauthenticated.Errorf("%s", c.lacks)
	}
	return fault.Denied.Errorf("%s needs %s access, and %s has %s access", what, needed, c.Name, c.Level)
}
