package certs

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/auth"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func issued(t *testing.T, level auth.Level) (Files, Folder) {
	ca, _, err := NewAuthority(time.Now())
	ok(t, err)
	folder, err := ca.Issue(Request{Name: "n", Grant: auth.Grant{Level: level}, Hosts: []string{"ctl-1"}, Validity: 240 * time.Hour}, time.Now())
	ok(t, err)
	dir := filepath.Join(t.TempDir(), "n")
	ok(t, Write(map[string]Folder{dir: folder}))
	return Files{}.Or(dir), folder
}

func TestTheLastGoodFilesStayInUse(t *testing.T) {
	files, old := issued(t, auth.Node)
	_, next := issued(t, auth.Node)
	store, err := OpenNode(files, "ctl-1")
	ok(t, err)
	first, now := store.Current(), time.Now()
	write := func(path string, text []byte) *Bundle {
		ok(t, os.WriteFile(path, text, 0o600))
		now = now.Add(ReloadInterval)
		return store.Reload(now)
	}
	for i, step := range []struct {
		path string
		text []byte
	}{{files.CA, append(old[caFile], next[caFile][:100]...)}, {files.CA, next[caFile]}, {files.Cert, nil}, {files.Cert, next[certFile]}} {
		if write(step.path, step.text) != first || store.Check(now) == nil {
			t.Errorf("step %d was taken up, or not reported", i)
		}
	}
	second := write(files.Key, []byte("\ufeff"+strings.ReplaceAll(string(next[keyFile]), "\n", "\r\n")))
	ok(t, store.Check(now.Add(215*time.Hour)))
	if second == first || store.Check(now.Add(217*time.Hour)) == nil {
		t.Error("the new files were not taken up, or their expiry is not reported")
	}
	chains := [][]*x509.Certificate{first.Chain}
	if !first.Trusts(chains, now) || first.Trusts(chains, now.Add(241*time.Hour)) || second.Trusts(chains, now) {
		t.Error("trust does not end with the certificate or its CA")
	}
}

func TestOnlyANodeMayAnswerForOne(t *testing.T) {
	nodeFiles, _ := issued(t, auth.Node)
	clientFiles, _ := issued(t, auth.Admin)
	node, err := OpenNode(nodeFiles, "ctl-1")
	ok(t, err)
	client, err := Open(clientFiles)
	ok(t, err)
	var got []bool
	for _, caller := range []*Store{node, client} {
		for _, server := range []*x509.Certificate{node.Current().pair.Leaf, client.Current().pair.Leaf, {}} {
			got = append(got, caller.Current().ClientConfig().VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{server}}) == nil)
		}
	}
	if fmt.Sprint(got) != "[true false false true false true]" {
		t.Errorf("got %v", got)
	}
}

func TestKeysArePrivateAndNeverOverwritten(t *testing.T) {
	files, folder := issued(t, auth.Reader)
	fresh := filepath.Join(t.TempDir(), "fresh")
	err := Write(map[string]Folder{fresh: folder, filepath.Dir(files.Key): {keyFile: nil}})
	key, _ := os.ReadFile(files.Key)
	info, _ := os.Stat(files.Key)
	if _, absent := os.Stat(fresh); err == nil || absent == nil || string(key) != string(folder[keyFile]) || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v and the mode %v", err, absent, info.Mode())
	}
}

func TestHostsAsPeopleTypeThem(t *testing.T) {
	if hosts, err := ParseHosts(" Ctl-1.example., 10.0.0.1:7400,[::1]:7400, fd00::1,"); fmt.Sprint(hosts, err) != "[ctl-1.example 10.0.0.1 ::1 fd00::1] <nil>" {
		t.Errorf("got %v, %v", hosts, err)
	}
	for _, list := range []string{"", ",", "../x", "https://ctl-1", "1@ctl-1"} {
		if _, err := ParseHosts(list); err == nil {
			t.Errorf("%q was taken", list)
		}
	}
}

func TestOnlyANodeAsksForTheNodesQueue(t *testing.T) {
	files, _ := issued(t, auth.Node)
	node, err := OpenNode(files, "ctl-1")
	ok(t, err)
	client, err := Open(files)
	ok(t, err)
	for store, want := range map[*Store]bool{node: true, client: false} {
		near, far := net.Pipe()
		offered := make(chan []string, 1)
		go func() {
			defer far.Close()
			_ = tls.Server(far, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				offered <- hello.SupportedProtos
				return nil, net.ErrClosed
			}}).Handshake()
		}()
		_, _, _ = dialer{store: store}.ClientHandshake(t.Context(), "ctl-1", near)
		if got := <-offered; slices.Contains(got, NodeProtocol) != want || !slices.Contains(got, "h2") {
			t.Errorf("offered %v; want the nodes' protocol: %v", got, want)
		}
	}
}
