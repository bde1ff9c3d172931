// Package certs reads, reloads and issues the certificates of nodes and clients.
//
// The three files are taken together or not at all. While they are half written, or do not fit each
// other, the last good ones stay in use.
package certs

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/internal/textfile"
)

// ReloadInterval is the least time between two readings of the files.
const ReloadInterval = time.Second

// The names within a directory, which are also those of a cert-manager secret.
const (
	caFile   = "ca.crt"
	certFile = "tls.crt"
	keyFile  = "tls.key"
)

// Files are the paths of PEM files. A client may leave out the pair, or the CA to trust the system's.
type Files struct{ CA, Cert, Key string }

// Or fills the paths that are missing with those in a directory, unless that is "".
func (f Files) Or(dir string) Files {
	if dir == "" {
		return f
	}
	return Files{cmp.Or(f.CA, filepath.Join(dir, caFile)), cmp.Or(f.Cert, filepath.Join(dir, certFile)), cmp.Or(f.Key, filepath.Join(dir, keyFile))}
}

// A Bundle is what the files held at one moment. It is never modified.
type Bundle struct {
	texts [3]string
	cas   []*x509.Certificate
	roots *x509.CertPool
	pair  tls.Certificate
	// Chain leads from a node's certificate to its CA. A client has none.
	Chain []*x509.Certificate
}

// A Store keeps a Bundle current. It has no goroutine: its users read the files again when that is
// due. It is safe for concurrent use.
type Store struct {
	files   Files
	check   func(*Bundle) error
	bundle  atomic.Pointer[Bundle]
	problem atomic.Pointer[error]

	reading sync.Mutex
	readAt  time.Time
}

// Open reads a client's files.
func Open(files Files) (*Store, error) { return open(files, func(*Bundle) error { return nil }) }

func open(files Files, check func(*Bundle) error) (*Store, error) {
	if (files.Cert == "") != (files.Key == "") {
		return nil, errors.New("a certificate and its key go together; give both --tls-cert and --tls-key")
	}
	s := &Store{files: files, check: check, readAt: time.Now()}
	if err := s.load(); err != nil {
		return nil, err
	}
	return s, nil
}

// Current returns the last good Bundle, and touches no file.
func (s *Store) Current() *Bundle { return s.bundle.Load() }

// Reload is Current after reading the files, unless that was done lately or is being done.
func (s *Store) Reload(now time.Time) *Bundle {
	if s.reading.TryLock() {
		defer s.reading.Unlock()
		if now.Sub(s.readAt) >= ReloadInterval {
			s.readAt = now
			s.problem.Store(new(s.load()))
		}
	}
	return s.Current()
}

// Problem returns why the files, as last read, are not in use, or nil if they are.
func (s *Store) Problem() error {
	if problem := s.problem.Load(); problem != nil {
		return *problem
	}
	return nil
}

func (s *Store) load() (err error) {
	b := &Bundle{}
	for i, path := range [...]string{s.files.CA, s.files.Cert, s.files.Key} {
		if path == "" {
			continue
		}
		if b.texts[i], err = textfile.Read(path); err != nil {
			return fmt.Errorf("%s: %w", [...]string{"--tls-ca", "--tls-cert", "--tls-key"}[i], err)
		}
	}
	if old := s.Current(); old != nil && old.texts == b.texts {
		return nil
	}
	if err := b.parse(s.files); err != nil {
		return err
	}
	if err := s.check(b); err != nil {
		return fmt.Errorf("--tls-cert: %s %w", s.files.Cert, err)
	}
	s.bundle.Store(b)
	return nil
}

// parse reads the texts of those files that are named.
func (b *Bundle) parse(files Files) (err error) {
	if files.CA != "" {
		if b.cas, err = parseCertificates(b.texts[0]); err != nil {
			return fmt.Errorf("--tls-ca: %s %w", files.CA, err)
		}
		b.roots = poolOf(b.cas)
	}
	if files.Cert != "" {
		if _, err := parseCertificates(b.texts[1]); err != nil {
			return fmt.Errorf("--tls-cert: %s %w", files.Cert, err)
		}
		if b.pair, err = tls.X509KeyPair([]byte(b.texts[1]), []byte(b.texts[2])); err != nil {
			return fmt.Errorf("--tls-key: %s is not the unencrypted PEM key of %s: %w", files.Key, files.Cert, err)
		}
	}
	return nil
}

// Parse makes a client's Bundle of PEM texts, any of which may be empty. Its errors speak of flags.
func Parse(ca, cert, key string) (*Bundle, error) {
	b, given := &Bundle{texts: [3]string{ca, cert, key}}, Files{}
	if ca != "" {
		given.CA = caFile
	}
	if cert != "" || key != "" {
		given.Cert, given.Key = certFile, keyFile
	}
	return b, b.parse(given)
}

// parseCertificates refuses a file that was cut short, which the standard library would take in part.
func parseCertificates(text string) (list []*x509.Certificate, _ error) {
	blocks := 0
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if blocks++; block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("holds a certificate that cannot be read: %w", err)
		}
		list = append(list, cert)
	}
	switch {
	case blocks != strings.Count(text, "-----BEGIN"):
		return nil, errors.New("is damaged or cut short")
	case len(list) == 0:
		return nil, errors.New("holds no PEM certificate")
	}
	return list, nil
}

func poolOf(list []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range list {
		pool.AddCert(cert)
	}
	return pool
}

// Trusts reports whether any of the chains, which were verified once, is still in date and ends at
// a CA of the bundle. A CA that was renewed with the same key is the same CA.
func (b *Bundle) Trusts(chains [][]*x509.Certificate, now time.Time) bool {
	return slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool {
		root := chain[len(chain)-1]
		return !now.After(chain[0].NotAfter) && slices.ContainsFunc(b.cas, func(ca *x509.Certificate) bool {
			return slices.Equal(ca.RawSubjectPublicKeyInfo, root.RawSubjectPublicKeyInfo)
		})
	})
}
