package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/rollcall/rollcall/internal/auth"
)

const (
	caKeyFile  = "ca.key"
	caValidity = 10 * 365 * 24 * time.Hour
	// backdating lets a machine whose clock is behind accept a new certificate.
	backdating = time.Hour
)

// A Folder is the files of one new directory, by name.
type Folder map[string][]byte

// An Authority signs certificates.
type Authority struct {
	cert *x509.Certificate
	key  crypto.Signer
	// bundle is the text of its ca.crt, which goes to all that it issues. Its own certificate is first.
	bundle []byte
}

// NewAuthority makes a CA.
func NewAuthority(now time.Time) (*Authority, Folder, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Rollcall CA " + rand.Text()[:8]}, NotBefore: now.Add(-backdating), NotAfter: now.Add(caValidity),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	cert, key, err := sign(template, nil)
	if err != nil {
		return nil, nil, err
	}
	a, err := parseAuthority(cert, key)
	return a, Folder{caFile: cert, caKeyFile: key}, err
}

// LoadAuthority reads the CA in a directory.
func LoadAuthority(dir string) (*Authority, error) {
	cert, certErr := os.ReadFile(filepath.Join(dir, caFile))
	key, keyErr := os.ReadFile(filepath.Join(dir, caKeyFile))
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	return parseAuthority(cert, key)
}

func parseAuthority(cert, key []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, err
	}
	if !pair.Leaf.IsCA {
		return nil, fmt.Errorf("the first certificate in %s is not a CA's", caFile)
	}
	return &Authority{pair.Leaf, pair.PrivateKey.(crypto.Signer), cert}, nil
}

// A Request describes a certificate.
type Request struct {
	Name  string
	Grant auth.Grant
	// Hosts are a node's names and addresses. Those of loopback are added.
	Hosts    []string
	Validity time.Duration
}

var hostName = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// ParseHosts reads a list such as "ctl-1, 10.0.0.1:7400". Ports are dropped.
func ParseHosts(list string) (hosts []string, _ error) {
	for _, host := range strings.Fields(strings.ToLower(strings.ReplaceAll(list, ",", " "))) {
		if bare, port, err := net.SplitHostPort(host); err == nil && strings.Trim(port, "0123456789") == "" {
			host = bare
		}
		if host = strings.TrimSuffix(strings.Trim(host, "[]"), "."); net.ParseIP(host) == nil && !hostName.MatchString(host) {
			return nil, fmt.Errorf("%q is neither a host name nor an IP address", host)
		}
		hosts = append(hosts, host)
	}
	if len(hosts) == 0 {
		return nil, errors.New("a node needs a host name or an IP address")
	}
	return hosts, nil
}

// Issue makes a key and its certificate, which does not outlast the CA's.
func (a *Authority) Issue(r Request, now time.Time) (Folder, error) {
	if now.After(a.cert.NotAfter) {
		return nil, fmt.Errorf("the CA expired on %s; make a new one", a.cert.NotAfter.Format(time.DateOnly))
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: r.Name}, URIs: []*url.URL{r.Grant.URI()},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(min(r.Validity, a.cert.NotAfter.Sub(now))),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if r.Grant.Level == auth.Node {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
		for _, host := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Hosts, []string{"localhost", "127.0.0.1", "::1"})))) {
			if ip := net.ParseIP(host); ip != nil {
				template.IPAddresses = append(template.IPAddresses, ip)
			} else {
				template.DNSNames = append(template.DNSNames, host)
			}
		}
	}
	cert, key, err := sign(template, a)
	return Folder{caFile: a.bundle, certFile: cert, keyFile: key}, err
}

// sign makes a key and has the authority certify it. With none, the key certifies itself.
func sign(template *x509.Certificate, by *Authority) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if by == nil {
		by = &Authority{cert: template, key: key}
	}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, by.cert, key.Public(), by.key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		errors.Join(certErr, keyErr)
}

// Write makes new directories that only their owner can read: all of them, or none.
func Write(folders map[string]Folder) (err error) {
	var made []string
	defer func() {
		for _, dir := range made {
			if err != nil {
				err = errors.Join(err, os.RemoveAll(dir))
			}
		}
	}()
	for dir, folder := range folders {
		if err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o700); err != nil {
			return err
		}
		if err := os.Mkdir(dir, 0o700); errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%s exists, and keys are never overwritten; move it away, or choose another directory", dir)
		} else if err != nil {
			return err
		}
		made = append(made, dir)
		for name, text := range folder {
			if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}
