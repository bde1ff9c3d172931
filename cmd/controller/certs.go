package main

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/internal/auth"
	"github.com/rollcall/rollcall/internal/certs"
	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/output"
	"github.com/rollcall/rollcall/membership"
)

const (
	defaultValidity = 365 * 24 * time.Hour
	caFolder        = "ca"
	adminFolder     = "admin"
)

func init() { register(groupRun, certsCommand) }

// grantFlags say what a certificate or token allows.
type grantFlags struct {
	access                           string
	groups, idPrefixes, rolePrefixes []string
}

func addGrantFlags(cmd *cobra.Command) *grantFlags {
	f, set := &grantFlags{}, cmd.Flags()
	set.StringVar(&f.access, "access", "", "reader, member or admin (default: member with --group, or else reader)")
	set.StringSliceVar(&f.groups, "group", nil, "`groups` in which a member may register; * is any")
	set.StringSliceVar(&f.idPrefixes, "id-prefix", nil, "`prefixes` of the ids that a member may have (default: any id)")
	set.StringSliceVar(&f.rolePrefixes, "role-prefix", nil, "`prefixes` of the roles that a member may stand for; * is any (default: no role)")
	return f
}

func (f *grantFlags) grant() (auth.Grant, error) {
	implied := auth.Reader
	if len(f.groups)+len(f.idPrefixes)+len(f.rolePrefixes) > 0 {
		implied = auth.Member
	}
	grant, err := auth.NewGrant(cmp.Or(f.access, implied.String()), f.groups, f.idPrefixes, f.rolePrefixes)
	if grant.Level == auth.Node {
		err = fmt.Errorf("--access is %q; write reader, member or admin, and make a node's certificate with \"controller certs node\"", f.access)
	}
	return grant, wrongUsage(err)
}

// An issuer makes certificates under one directory, each in a folder of its own.
type issuer struct {
	dir, out string
	validity time.Duration
}

func certsCommand() *cobra.Command {
	is := &issuer{validity: defaultValidity}
	cmd := &cobra.Command{
		Use:   "certs",
		Short: "Make a CA, and certificates for nodes and clients",
		Long: `Make a CA, and certificates for nodes and clients. Each certificate gets a new directory, which is what
--tls-dir takes. Nothing is ever overwritten. No node needs the directory "ca"; keep it apart.`,
		Example: `  controller certs init ctl-1 ctl-2 ctl-3,10.0.0.3
  controller certs node ctl-4
  controller certs client web --group web --id-prefix web- --role-prefix web/`,
		Args: arguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.PersistentFlags().StringVar(&is.dir, "dir", "certs", "the `directory` that holds the CA and the new directories")
	cmd.PersistentFlags().Var(config.Interval(&is.validity), "valid-for", "how long a new certificate lasts")

	first := &cobra.Command{Use: "init HOSTS...", Short: "Make a CA, an admin's certificate, and one for each node's list of names and addresses",
		Args: cobra.MinimumNArgs(1), RunE: func(_ *cobra.Command, args []string) error { return is.init(args) }}
	node := &cobra.Command{Use: "node HOSTS", Short: "Make a certificate for a node with these names and addresses", Args: arguments,
		RunE: func(_ *cobra.Command, args []string) error {
			request, err := nodeRequest(args[0])
			if err != nil {
				return err
			}
			return is.add(request)
		}}
	client := &cobra.Command{Use: "client NAME", Short: "Make a certificate for a reader, a member or an admin", Args: arguments}
	flags := addGrantFlags(client)
	client.RunE = func(_ *cobra.Command, args []string) error {
		name := strings.TrimSpace(args[0])
		grant, err := flags.grant()
		if err = cmp.Or(err, membership.CheckName("name", name)); err != nil {
			return err
		}
		return is.add(certs.Request{Name: name, Grant: grant})
	}
	for _, one := range []*cobra.Command{node, client} {
		one.Flags().StringVar(&is.out, "out", "", "the new `directory` (default: the name, under --dir)")
	}
	cmd.AddCommand(first, node, client)
	return cmd
}

func nodeRequest(list string) (certs.Request, error) {
	hosts, err := certs.ParseHosts(list)
	if err != nil {
		return certs.Request{}, wrongUsage(err)
	}
	return certs.Request{Name: hosts[0], Hosts: hosts, Grant: auth.Grant{Level: auth.Node}}, nil
}

func (is *issuer) init(nodes []string) error {
	requests := []certs.Request{{Name: adminFolder, Grant: auth.Grant{Level: auth.Admin}}}
	for _, list := range nodes {
		request, err := nodeRequest(list)
		if err != nil {
			return err
		}
		requests = append(requests, request)
	}
	ca, folder, err := certs.NewAuthority(time.Now())
	if err != nil {
		return err
	}
	return is.issue(ca, map[string]certs.Folder{filepath.Join(is.dir, caFolder): folder}, requests...)
}

func (is *issuer) add(request certs.Request) error {
	ca, err := certs.LoadAuthority(filepath.Join(is.dir, caFolder))
	if err != nil {
		return fmt.Errorf("there is no usable CA under %s; name its --dir, or make one with \"controller certs init\": %w", is.dir, err)
	}
	return is.issue(ca, map[string]certs.Folder{}, request)
}

// issue adds the certificates to the folders, writes all of them, and prints their paths.
func (is *issuer) issue(ca *certs.Authority, folders map[string]certs.Folder, requests ...certs.Request) (err error) {
	for _, request := range requests {
		dir := cmp.Or(is.out, filepath.Join(is.dir, request.Name))
		if is.out == "" && (!filepath.IsLocal(request.Name) || strings.ContainsRune(request.Name, '/')) {
			return wrongUsage(fmt.Errorf("%q cannot be the name of a directory; add --out", request.Name))
		}
		if folders[dir] != nil {
			return wrongUsage(fmt.Errorf("two certificates would go to %s; begin each node's list with a name of its own", dir))
		}
		request.Validity = is.validity
		if folders[dir], err = ca.Issue(request, time.Now()); err != nil {
			return err
		}
	}
	if err := certs.Write(folders); err != nil {
		return err
	}
	for _, dir := range slices.Sorted(maps.Keys(folders)) {
		fmt.Println(output.Text(dir))
	}
	return nil
}
