package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/internal/output"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func init() { register(groupManage, tokensCommand) }

func tokensCommand() *cobra.Command {
	create := &cobra.Command{
		Use:     "create NAME",
		Short:   "Make an access token, and print its secret this once",
		Example: "  controller tokens create web --group web --id-prefix web- > web.token",
	}
	flags := addGrantFlags(create)
	cmd := clientCommand(&cobra.Command{Use: "tokens", Short: "List, create and revoke access tokens"}, listTokens)
	cmd.AddCommand(
		clientCommand(&cobra.Command{Use: "list", Short: "List the access tokens, without their secrets"}, listTokens),
		clientCommand(create, func(s *session, args []string) error { return createToken(s, args[0], flags) }),
		clientCommand(&cobra.Command{Use: "revoke NAME", Short: "End an access token, with its streams and long polls"}, revokeToken),
	)
	return cmd
}

func createToken(s *session, name string, flags *grantFlags) error {
	grant, err := flags.grant()
	if err != nil {
		return err
	}
	answer, err := s.admin.CreateToken(s.ctx, &pb.CreateTokenRequest{Name: name, Access: grant.Level.String(),
		Groups: grant.Groups, IdPrefixes: grant.IDPrefixes, RolePrefixes: grant.RolePrefixes})
	if err != nil {
		return err
	}
	note("The token %q has %s access. Its secret cannot be shown again.", answer.Token.GetName(), answer.Token.GetAccess())
	return s.say(answer, "%s", answer.Secret)
}

func listTokens(s *session, _ []string) error {
	answer, err := s.admin.ListTokens(s.ctx, &pb.ListTokensRequest{})
	if err != nil {
		return err
	}
	return s.show(answer, func(t *output.Table) {
		t.Row("NAME", "ACCESS", "GROUPS", "ID PREFIXES", "ROLE PREFIXES", "CREATED", "BY")
		for _, token := range answer.Tokens {
			t.Row(token.Name, token.Access, strings.Join(token.Groups, ","), strings.Join(token.IdPrefixes, ","),
				strings.Join(token.RolePrefixes, ","), output.Ago(token.Created, time.Now()), token.CreatedBy)
		}
	})
}

func revokeToken(s *session, args []string) error {
	answer, err := s.admin.RevokeToken(s.ctx, &pb.RevokeTokenRequest{Name: args[0]})
	if err != nil {
		return err
	}
	return s.say(answer, "The token %q is revoked.", args[0])
}
