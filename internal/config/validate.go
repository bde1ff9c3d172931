package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/certs"
	"github.com/rollcall/rollcall/membership"
)

const minTransitBytes = 16 << 20

// Validate refuses settings that are malformed, unsafe or at odds with each other, and names the
// flag to change. It resolves no name and touches no file.
func (s Settings) Validate() error {
	return cmp.Or(s.checkRanges(), s.checkTimes(), s.checkTLS(), s.checkAddresses(), s.checkQuorum())
}

func (s Settings) checkRanges() error {
	for field, v := range reflect.ValueOf(s).Fields() {
		if name := field.Tag.Get("koanf"); name != "node-id" && (v.CanInt() && v.Int() <= 0 || v.CanUint() && v.Uint() == 0) {
			return fmt.Errorf("--%s is %v; it must be above zero", name, v.Interface())
		}
	}
	switch {
	case s.NodeID < 0:
		return fmt.Errorf("--node-id is %d; it must be 0 or more", s.NodeID)
	case s.MaxTransitBytes < minTransitBytes:
		return fmt.Errorf("--max-transit-bytes is %d; it must be at least %dMiB, to hold the largest messages", s.MaxTransitBytes, minTransitBytes>>20)
	case s.DataDir == "":
		return errors.New("--data-dir is empty; name a directory")
	case !slices.Contains([]string{"text", "json"}, strings.ToLower(s.LogFormat)):
		return fmt.Errorf("--log-format is %q; write text or json", s.LogFormat)
	case !slices.Contains([]string{"debug", "info", "warn", "error"}, strings.ToLower(s.LogLevel)):
		return fmt.Errorf("--log-level is %q; write debug, info, warn or error", s.LogLevel)
	}
	return nil
}

func (s Settings) checkTimes() error {
	atLeast := func(name string, d time.Duration, what string, least time.Duration) error {
		if d < least {
			return fmt.Errorf("--%s is %v; it must be at least %s, %v", name, d, what, least)
		}
		return nil
	}
	return cmp.Or(
		atLeast("session-timeout", s.SessionTimeout, "the shortest possible", membership.MinSessionTimeout),
		atLeast("heartbeat-interval", s.HeartbeatInterval, "the shortest possible", membership.MinHeartbeatInterval),
		atLeast("max-session-timeout", s.MaxSessionTimeout, "--session-timeout", s.SessionTimeout),
		atLeast("session-timeout", s.SessionTimeout, "--heartbeat-interval", s.HeartbeatInterval),
		atLeast("request-timeout", s.RequestTimeout, "--retry-backoff", s.RetryBackoff),
	)
}

func (s Settings) checkTLS() error {
	switch files := s.TLSFiles(); {
	case files == certs.Files{}:
	case files.CA == "" || files.Cert == "" || files.Key == "":
		return errors.New("--tls-ca, --tls-cert and --tls-key go together; give all three, or --tls-dir")
	case s.Insecure:
		return errors.New("--insecure is for a node without TLS, and this one has certificates; leave it out")
	}
	return nil
}

func (s Settings) checkAddresses() error {
	host, port, err := s.checkListener("listen", s.Listen)
	if err != nil {
		return err
	}
	httpHost, httpPort, err := s.checkListener("http-listen", s.HTTPListen)
	if err != nil {
		return err
	}
	if port != 0 && port == httpPort && (host == httpHost || isWildcard(host) || isWildcard(httpHost)) {
		return fmt.Errorf("--listen and --http-listen both use port %d; give each its own", port)
	}
	if s.Advertise == "" {
		if isWildcard(host) {
			return fmt.Errorf("--listen %s is a wildcard, which others cannot dial; add --advertise host:port", s.Listen)
		}
		return nil
	}
	if host, _, err := net.SplitHostPort(s.Advertise); err == nil && isWildcard(host) {
		return fmt.Errorf("--advertise %s is a wildcard, which others cannot dial; name this host", s.Advertise)
	}
	if _, err := bootstrap.ParseAddress(s.Advertise); err != nil {
		return fmt.Errorf("--advertise: %w", err)
	}
	return nil
}

func (s Settings) checkListener(name, address string) (host string, port uint64, err error) {
	host, digits, err := net.SplitHostPort(address)
	if err == nil {
		port, err = strconv.ParseUint(digits, 10, 16)
	}
	if err != nil {
		return "", 0, fmt.Errorf("--%s is %q; write host:port, with a port up to 65535", name, address)
	}
	if ip, _ := netip.ParseAddr(host); !s.Insecure && s.TLSFiles().Cert == "" && !ip.IsLoopback() && !strings.EqualFold(host, "localhost") {
		return "", 0, fmt.Errorf("--%s %s is not loopback, and anyone who reaches it could change the cluster; add --tls-dir (see \"controller certs\"), or on a network that you trust, add --insecure", name, address)
	}
	return host, port, nil
}

func isWildcard(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "" || ip.Unmap().IsUnspecified()
}

func (s Settings) checkQuorum() error {
	switch {
	case s.Voters != "" && s.BootstrapServers != "":
		return errors.New("--voters founds a cluster and --bootstrap-servers joins one; give only one of them")
	case s.Voter && s.BootstrapServers == "":
		return errors.New("--voter needs --bootstrap-servers; to found a cluster, list its nodes in --voters")
	case s.BootstrapServers != "":
		if _, err := bootstrap.ParseServers(s.BootstrapServers); err != nil {
			return fmt.Errorf("--bootstrap-servers: %w", err)
		}
	case s.Voters != "":
		voters, err := bootstrap.ParseVoters(s.Voters)
		if err != nil {
			return fmt.Errorf("--voters: %w", err)
		}
		if !slices.ContainsFunc(voters, func(n bootstrap.Node) bool { return n.ID == s.NodeID }) {
			return fmt.Errorf("--voters does not list node %d; add it, or join with --bootstrap-servers instead", s.NodeID)
		}
	}
	return nil
}
