package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/net/http2"
)

func TestCredentialsReachTheServer(t *testing.T) {
	requests := make(chan *http.Request, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case requests <- r:
		default:
		}
	}))
	if err := http2.ConfigureServer(server.Config, nil); err != nil { // The Makefile's tags leave net/http's own out.
		t.Fatal(err)
	}
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert, NextProtos: []string{http2.NextProtoTLS}}
	server.StartTLS()
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	for variable, content := range map[string][]byte{
		"ROLLCALL_TLS_CA": certificate, "ROLLCALL_TLS_CERT": certificate,
		"ROLLCALL_TLS_KEY":    pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		"ROLLCALL_TOKEN_FILE": []byte("\ufeffsesame \r\n"),
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv(variable, path)
	}
	t.Setenv("ROLLCALL_BOOTSTRAP_SERVERS", server.Listener.Addr().String())

	c, err := addClientFlags(&cobra.Command{}).connect()
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	go func() { _, _ = c.AwaitLeader(t.Context(), 0) }() // The server is no node, so only the request counts.
	select {
	case r := <-requests:
		if got := r.Header.Get("Authorization"); got != "Bearer sesame" || len(r.TLS.PeerCertificates) != 1 {
			t.Fatalf("got the authorization %q and %d certificates", got, len(r.TLS.PeerCertificates))
		}
	case <-time.After(patience):
		t.Fatal("no request arrived")
	}
}
