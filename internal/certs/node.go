package certs

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/rollcall/rollcall/internal/auth"
)

// A certificate is about to expire in the last tenth of its life, or for maxWarning if that is shorter.
const maxWarning = 14 * 24 * time.Hour

// OpenNode reads the files of a node that others reach at the host. Now and at each reload, it
// refuses a certificate that they would refuse.
func OpenNode(files Files, host string) (*Store, error) {
	return open(files, func(b *Bundle) error {
		leaf := b.pair.Leaf
		if grant, err := auth.GrantOf(leaf); err != nil || grant.Level != auth.Node {
			return fmt.Errorf("is not a node's certificate; it needs the one URI %s://node, as \"controller certs node\" gives it", auth.Scheme)
		}
		if err := leaf.VerifyHostname(host); err != nil {
			return fmt.Errorf("does not name %s, at which others reach this node; add that name, or change --advertise: %w", host, err)
		}
		sent, _ := parseCertificates(b.texts[1]) // It has been parsed before.
		for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
			chains, err := leaf.Verify(x509.VerifyOptions{Roots: b.roots, Intermediates: poolOf(sent[1:]), KeyUsages: []x509.ExtKeyUsage{usage}})
			if err != nil {
				return fmt.Errorf("must be in date, good for both server and client authentication, and signed by a CA in %s: %w", files.CA, err)
			}
			b.Chain = chains[0]
		}
		return nil
	})
}

// Check returns what an operator must see to: files that cannot be used, or an expiry that is near.
func (s *Store) Check(now time.Time) error {
	if err := s.Problem(); err != nil {
		return fmt.Errorf("the files have changed and cannot be used, so the earlier ones still are: %w", err)
	}
	for _, cert := range s.Current().Chain {
		if cert.NotAfter.Sub(now) < min(cert.NotAfter.Sub(cert.NotBefore)/10, maxWarning) {
			return fmt.Errorf("the certificate %q is good only until %s; renew it", cert.Subject.CommonName, cert.NotAfter.Format(time.RFC3339))
		}
	}
	return nil
}

// ServerConfig returns the configuration for one handshake, in which the client may show a certificate.
func (b *Bundle) ServerConfig(protocol string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{protocol}, Certificates: []tls.Certificate{b.pair},
		ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: b.roots, SessionTicketsDisabled: true,
	}
}
