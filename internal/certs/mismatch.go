package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
)

// Mismatch makes one handshake with the node at the address, and returns why a client with this
// bundle can never connect to it, with the remedy. A nil bundle stands for a client without TLS.
// It returns nil if the two agree, and also if the node is away, since that shows nothing.
//
// gRPC reports a failed handshake as text, and like an absent node, so it cannot tell them apart.
func Mismatch(ctx context.Context, address string, b *Bundle) error {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if b != nil {
		config = b.ClientConfig()
	}
	config.NextProtos = []string{"h2"}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		// In TLS 1.3 a client learns only from its first read that its certificate was refused.
		_, err = conn.Read(make([]byte, 1))
	}
	untrusted, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	failure, _ := errors.AsType[*net.OpError](err)
	alerted := failure != nil && failure.Op == "remote error"
	switch {
	case b == nil && (err == nil || isUntrusted || alerted):
		return fmt.Errorf("%s uses TLS; add --tls-dir, or --tls-ca and --token-file", address)
	case b == nil:
		return nil
	case isUntrusted:
		return fmt.Errorf("the certificate of %s is not trusted (%w); give --tls-dir or --tls-ca of this cluster, and an address that its certificate names", address, untrusted.Err)
	case alerted:
		return fmt.Errorf("%s refuses this client's certificate (%w); use one that is in date and from this cluster's CA, as \"controller certs client\" makes", address, failure.Err)
	case errors.As(err, new(tls.RecordHeaderError)):
		return fmt.Errorf("%s does not use TLS; leave out the --tls flags and their variables, or correct the address", address)
	}
	return nil
}
