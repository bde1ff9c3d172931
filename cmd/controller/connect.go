package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/certs"
	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/dev"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/output"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/internal/textfile"
)

const (
	defaultTimeout = 5 * time.Second
	// handshakePatience bounds the look at why no node could be reached.
	handshakePatience = time.Second
)

// clientFlags are the flags that every client command takes, also as variables.
type clientFlags struct {
	set                                       *pflag.FlagSet
	servers, clusterID, format                string
	tlsDir, tlsCA, tlsCert, tlsKey, tokenFile string
	timeout                                   time.Duration

	// What the files hold, once they are read. Without TLS there is no store.
	store *certs.Store
	token string
}

func addClientFlags(cmd *cobra.Command) *clientFlags {
	f := &clientFlags{set: pflag.NewFlagSet("client", pflag.ContinueOnError), timeout: defaultTimeout}
	f.set.StringVar(&f.servers, "bootstrap-servers", dev.DefaultServers, "nodes through which to find the cluster: `host:port,...`")
	f.set.Var(config.Interval(&f.timeout), "timeout", "limit on each call; if given, also on waiting for a change to complete")
	f.set.StringVar(&f.clusterID, "cluster-id", "", "refuse any cluster but the one with this `id`")
	f.set.StringVar(&f.tlsDir, "tls-dir", "", "connect with TLS, from ca.crt, tls.crt and tls.key in this `directory`")
	f.set.StringVar(&f.tlsCA, "tls-ca", "", "connect with TLS, trusting the certificates in this PEM `file`")
	f.set.StringVar(&f.tlsCert, "tls-cert", "", "PEM `file` of the client certificate to present")
	f.set.StringVar(&f.tlsKey, "tls-key", "", "PEM `file` of that certificate's key")
	f.set.StringVar(&f.tokenFile, "token-file", "", "`file` that holds an access token")
	f.set.StringVarP(&f.format, "output", "o", "table", "`format` of the output: table or json")
	cmd.Flags().AddFlagSet(f.set)
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"table", "json"}, cobra.ShellCompDirectiveNoFileComp))
	return f
}

// connect completes the flags from the variables and returns a client, which has not dialled yet.
func (f *clientFlags) connect(extra ...client.Option) (*client.Client, error) {
	if err := config.ApplyVariables(f.set); err != nil {
		return nil, wrongUsage(err)
	}
	if f.format = strings.ToLower(strings.TrimSpace(f.format)); f.format != "table" && f.format != "json" {
		return nil, wrongUsage(fmt.Errorf("--output is %q; write table or json", f.format))
	}
	var err error
	if f.store, f.token, err = f.credentials(); err != nil {
		return nil, wrongUsage(err)
	}
	c, err := client.New(f.servers, append(extra, client.WithClusterID(f.clusterID), client.WithDialOptions(f.dialOptions()...), client.WithToken(f.token))...)
	if err != nil {
		return nil, wrongUsage(fmt.Errorf("--bootstrap-servers: %w", err))
	}
	return c, nil
}

// credentials is the one place that reads --tls-* and --token-file.
func (f *clientFlags) credentials() (store *certs.Store, token string, err error) {
	if f.tokenFile != "" {
		if token, err = textfile.Read(f.tokenFile); err != nil {
			return nil, "", fmt.Errorf("--token-file: %w", err)
		}
		if token = strings.TrimSpace(token); token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, "", fmt.Errorf("--token-file: %s must hold one token and nothing else", f.tokenFile)
		}
	}
	files := certs.Files{CA: f.tlsCA, Cert: f.tlsCert, Key: f.tlsKey}.Or(f.tlsDir)
	if files == (certs.Files{}) {
		if token != "" {
			return nil, "", errors.New("--token-file: a token is never sent without TLS; add --tls-ca")
		}
		return nil, "", nil
	}
	store, err = certs.Open(files)
	return store, token, err
}

func (f *clientFlags) dialOptions() []grpc.DialOption {
	if f.store == nil {
		return nil
	}
	return f.store.DialOptions()
}

// explain turns an error that no node could be reached into a lasting one, if a node is there and
// disagrees with the TLS flags. It returns any other error as it is.
func (f *clientFlags) explain(err error) error {
	if err == nil || fault.From(err).Reason != fault.Unreachable {
		return err
	}
	var bundle *certs.Bundle
	if f.store != nil {
		bundle = f.store.Current()
	}
	ctx, cancel := context.WithTimeout(context.Background(), min(f.timeout, handshakePatience))
	defer cancel()
	nodes, _ := bootstrap.ParseServers(f.servers) // The client has parsed them before.
	probes, ctx := errgroup.WithContext(ctx)
	for _, node := range nodes {
		probes.Go(func() error { return certs.Mismatch(ctx, node.Address, bundle) })
	}
	if mismatch := probes.Wait(); mismatch != nil {
		return fault.Unauthenticated.Errorf("%v", mismatch)
	}
	return err
}

// clientCommand gives a command the client flags, and runs the action with a session.
func clientCommand(cmd *cobra.Command, action func(s *session, args []string) error) *cobra.Command {
	flags := addClientFlags(cmd)
	cmd.Args, cmd.ValidArgsFunction = arguments, cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := flags.connect()
		if err != nil {
			return err
		}
		defer c.Close()
		s := newSession(c, flags, timedConn{c.Conn(), flags.timeout})
		s.stale, _ = cmd.Flags().GetBool("stale") // False for a command without the flag.
		s.link, _ = cmd.Flags().GetString("link")
		if err = s.noteLink(); err == nil {
			err = action(s, args)
		}
		if errors.Is(err, client.ErrNoQuorum) && cmd.Flags().Lookup("stale") != nil && !s.stale {
			return fmt.Errorf("%w (--stale reads without a quorum)", err)
		}
		return flags.explain(err)
	}
	return cmd
}

// readCommand is a clientCommand that also takes --stale.
func readCommand(cmd *cobra.Command, action func(s *session, args []string) error) *cobra.Command {
	cmd.Flags().Bool("stale", false, "accept what one node knows, even with no quorum")
	return clientCommand(cmd, action)
}

// A timedConn gives each unary call that has no deadline the timeout.
type timedConn struct {
	grpc.ClientConnInterface
	timeout time.Duration
}

func (c timedConn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	if _, bounded := ctx.Deadline(); bounded {
		return c.ClientConnInterface.Invoke(ctx, method, request, response, options...)
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	err := c.ClientConnInterface.Invoke(ctx, method, request, response, options...)
	switch {
	case err == nil || fault.From(err).Reason != fault.Timeout:
		return err
	case rpc.Writes(method):
		return fmt.Errorf("no answer within --timeout %v, so the change may or may not have been made: %w", c.timeout, err)
	}
	return fmt.Errorf("no answer within --timeout %v: %w", c.timeout, err)
}

// note tells the user something that is not data.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, output.Text(fmt.Sprintf(format, args...)))
}
