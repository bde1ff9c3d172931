package auth

import (
	"crypto/x509"
	"errors"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func holderOf(uris string) *Caller {
	cert := &x509.Certificate{DNSNames: []string{"host"}}
	for text := range strings.FieldsSeq(uris) {
		if uri, err := url.Parse(text); err == nil {
			cert.URIs = append(cert.URIs, uri)
		}
	}
	return FromCertificate(cert)
}

func TestOnlyOneWellFormedURIGivesAccess(t *testing.T) {
	for uris, want := range map[string]Level{
		"rollcall://node": Node, "ROLLCALL://Admin/": Admin, "spiffe://x/y rollcall://reader": Reader, "rollcall://member?group=a": Member,
		"": Anyone, "https://admin": Anyone, "rollcall:admin": Anyone, "rollcall://reader rollcall://admin": Anyone,
		"rollcall://anyone": Anyone, "rollcall://member": Anyone, "rollcall://member?group=": Anyone, "rollcall://admin?group=a": Anyone,
		"rollcall://member?group=a&prefix=b": Anyone, "rollcall://member?group=a;id-prefix=b": Anyone, "rollcall://member?group=a#b": Anyone,
		"rollcall://reader@admin": Anyone, "rollcall://admin/web": Anyone,
	} {
		if c := holderOf(uris); c.Level != want || errors.Is(c.May(Reader, "it"), fault.Unauthenticated) != (want == Anyone) {
			t.Errorf("%q gives %s access, want %s", uris, c.Level, want)
		}
	}
	if Trusted.May(Nobody, "it") == nil {
		t.Error("what has no rule is allowed")
	}
}

func TestScope(t *testing.T) {
	g, err := NewGrant(" Member", []string{" web", "web", "", "api*"}, []string{"web-*"}, nil)
	got := []bool{g.HasGroup("web"), g.HasGroup("web2"), g.HasGroup("api1"), g.HasGroup(""), g.HasID("web-1"), g.HasID("web"), g.HasRole("web")}
	if want := []bool{true, false, false, false, true, false, false}; err != nil || len(g.Groups) != 2 || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v and %v for %+v", err, got, g)
	}
	if g = holderOf("rollcall://member?group=*&role-prefix=*").Grant; !g.HasGroup("") || !g.HasID("x") || !g.HasRole("y") {
		t.Errorf("%+v does not cover everything", g)
	}
}

func FuzzAGrantSurvivesItsURI(f *testing.F) {
	f.Add("a&b=c", "d e", "f/%")
	f.Fuzz(func(t *testing.T, group, id, role string) {
		if g, err := NewGrant("member", []string{group}, []string{id}, []string{role}); err == nil {
			if back := holderOf(g.URI().String()).Grant; !reflect.DeepEqual(back, g) {
				t.Errorf("%+v came back as %+v", g, back)
			}
		}
	})
}

func TestAKeyringRevokesOnlyWhatIsGone(t *testing.T) {
	var keys Keyring
	first, firstHash := NewSecret()
	second, secondHash := NewSecret()
	tokens := []*pb.AccessToken{{Name: "a", Access: "admin", Hash: firstHash}, {Name: "b", Access: "reader", Hash: secondHash}}
	keys.Sync(func() []*pb.AccessToken { return tokens })
	a, b, ended := keys.Find(first), keys.Find(second), make(chan struct{})
	a.OnRevoked(func() { close(ended) })
	keys.Sync(func() []*pb.AccessToken { return tokens[1:] })
	<-ended
	if keys.Find(first) != nil || a.May(Reader, "it") == nil || keys.Find(second) != b || b.May(Reader, "it") != nil || b.Name != "token:b" {
		t.Errorf("got %+v and %+v", a, b)
	}
	if got, err := Bearer([]string{" bearer  " + second}); got != second || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	for _, header := range [][]string{{second}, {"Basic " + second}, {"Bearer"}, {"Bearer x"}, {"Bearer " + first, "Bearer " + second}} {
		if _, err := Bearer(header); !errors.Is(err, fault.Unauthenticated) || strings.Contains(err.Error(), second) {
			t.Errorf("%q: got %v", header, err)
		}
	}
}
