package links

import (
	"cmp"
	"context"
	"crypto/tls"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/certs"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	minInterval         = 10 * time.Millisecond
	maxUpstreamBytes    = 4 << 10
	maxCredentialsBytes = 1 << 20
	// probeTime is how long a change of settings waits for the upstream's answer.
	probeTime = time.Second
)

// Clean checks a request, and returns it in the form in which it is stored.
func Clean(r *pb.SetLinkRequest) (*pb.SetLinkRequest, error) {
	clean := &pb.SetLinkRequest{Name: r.Name, UpstreamClusterId: strings.TrimSpace(r.UpstreamClusterId), AllGroups: r.AllGroups,
		Mirror: r.Mirror, Heartbeats: r.Heartbeats, Checkpoints: r.Checkpoints,
		HeartbeatInterval: r.HeartbeatInterval, CheckpointInterval: r.CheckpointInterval}
	var upstreamErr, groupsErr, credentialsErr error
	clean.Upstream, upstreamErr = cleanUpstream(r.Upstream)
	clean.Groups, groupsErr = cleanGroups(r.Groups, r.AllGroups)
	clean.Credentials, credentialsErr = cleanCredentials(r.Credentials)
	return clean, cmp.Or(membership.CheckLinkName(r.Name), upstreamErr, groupsErr, credentialsErr,
		membership.CheckName("upstream's cluster id", cmp.Or(clean.UpstreamClusterId, "any")),
		checkInterval("heartbeat", r.HeartbeatInterval), checkInterval("checkpoint", r.CheckpointInterval))
}

func checkInterval(what string, interval *durationpb.Duration) error {
	if interval != nil && interval.AsDuration() < minInterval {
		return fault.Invalid.Errorf("the %s interval is %v, and must be at least %v; to stop them, switch %ss off", what, interval.AsDuration(), minInterval, what)
	}
	return nil
}

func cleanUpstream(list string) (string, error) {
	if len(list) > maxUpstreamBytes {
		return "", fault.TooLarge.Errorf("the upstream's list has %d bytes, and the limit is %d; name fewer nodes", len(list), maxUpstreamBytes)
	}
	servers, err := bootstrap.ParseServers(list)
	if err != nil {
		return "", fault.Invalid.Errorf("the upstream: %v", err)
	}
	if len(servers) == 0 && list != "" {
		return "", fault.Invalid.Errorf("the upstream names no node; write host:port,...")
	}
	addresses := make([]string, len(servers))
	for i, server := range servers {
		addresses[i] = server.Address
	}
	return strings.Join(addresses, ","), nil
}

func cleanGroups(typed []string, all bool) ([]string, error) {
	wire := &pb.Filter{}
	for _, group := range typed {
		wire.Groups = append(wire.Groups, strings.TrimSpace(group))
	}
	filter, err := membership.NewFilter(wire)
	switch {
	case err == nil && all && len(filter.Groups) > 0:
		err = fault.Invalid.Errorf("both some groups and all groups were asked for; choose one")
	case err == nil && !all && len(typed) > 0 && len(filter.Groups) == 0:
		err = fault.Invalid.Errorf("the list of groups names none; name one, or ask for all groups")
	}
	return filter.Groups, err
}

// cleanCredentials never repeats any part of the credentials in an error.
func cleanCredentials(c *pb.LinkCredentials) (*pb.LinkCredentials, error) {
	if c == nil {
		return nil, nil
	}
	clean := &pb.LinkCredentials{Tls: c.Tls || cmp.Or(c.CaPem, c.CertificatePem, c.KeyPem) != "",
		CaPem: c.CaPem, CertificatePem: c.CertificatePem, KeyPem: c.KeyPem, Token: strings.TrimSpace(c.Token)}
	if size := proto.Size(clean); size > maxCredentialsBytes {
		return nil, fault.TooLarge.Errorf("the credentials have %d bytes, and the limit is %d; trust fewer certificates", size, maxCredentialsBytes)
	}
	if strings.ContainsFunc(clean.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fault.Invalid.Errorf("the upstream's token must be one word of printable ASCII")
	}
	if clean.Token != "" && !clean.Tls {
		return nil, fault.Invalid.Errorf("an access token needs TLS; give the upstream's CA as well")
	}
	_, err := tlsConfig(clean)
	return clean, err
}

// tlsConfig returns nil for a plain connection.
func tlsConfig(c *pb.LinkCredentials) (*tls.Config, error) {
	if !c.GetTls() {
		return nil, nil
	}
	bundle, err := certs.Parse(c.CaPem, c.CertificatePem, c.KeyPem)
	if err != nil {
		return nil, fault.Invalid.Errorf("the upstream's CA must be PEM certificates, and the link's certificate and key a matching PEM pair; give each file's contents, not its path")
	}
	return bundle.ClientConfig(), nil
}

// Probe refuses a clean request that the record does not allow, or that points a link at an
// upstream which refuses it. An upstream that does not answer is no reason: the link will wait.
func (c Config) Probe(ctx context.Context, r *pb.SetLinkRequest) error {
	var settings *pb.Link
	var credentials *pb.LinkCredentials
	var refusal *fault.Error
	c.Replica.Read(func(m *membership.Machine) { settings, credentials, refusal = m.PlanLink(r) })
	switch {
	case refusal != nil:
		return refusal
	case r.UpstreamClusterId == c.ClusterID():
		return fault.Conflict.Errorf("%v", errItself)
	case !settings.Mirror && !settings.Heartbeats, r.Upstream == "" && r.UpstreamClusterId == "" && r.Credentials == nil:
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	u := &upstream{Config: c, addresses: settings.Upstream, credentials: credentials}
	defer u.close()
	if err := u.reach(ctx, settings.UpstreamClusterId); err != nil {
		if condition := u.explain(err); condition.State == pb.LinkState_LINK_STATE_REFUSED {
			return fault.Conflict.Errorf("%s", condition.Reason)
		}
	}
	return nil
}
