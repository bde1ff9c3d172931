package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

func TestCredentialsReachTheServer(t *testing.T) {
	sample := httptest.NewTLSServer(nil) // Only its certificate is used.
	sample.Close()
	requests := make(chan context.Context, 1)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: sample.TLS.Certificates, ClientAuth: tls.RequireAnyClientCert})),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			select {
			case requests <- stream.Context():
			default:
			}
			return nil
		}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	key, err := x509.MarshalPKCS8PrivateKey(sample.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: sample.Certificate().Raw})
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
	t.Setenv("ROLLCALL_BOOTSTRAP_SERVERS", listener.Addr().String())

	c, err := addClientFlags(&cobra.Command{}).connect()
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	go func() { _, _ = c.AwaitLeader(t.Context(), 0) }() // The server is no node, so only the request counts.
	select {
	case ctx := <-requests:
		from, _ := peer.FromContext(ctx)
		got, certificates := metadata.ValueFromIncomingContext(ctx, "authorization"), from.AuthInfo.(credentials.TLSInfo).State.PeerCertificates
		if !slices.Equal(got, []string{"Bearer sesame"}) || len(certificates) != 1 {
			t.Fatalf("got the authorization %q and %d certificates", got, len(certificates))
		}
	case <-time.After(patience):
		t.Fatal("no request arrived")
	}
}
