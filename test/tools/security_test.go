//go:build linux && tools

package tools

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rollcall/rollcall/internal/freeport"
	"github.com/rollcall/rollcall/test/harness"
)

// securityShell runs a script in a new directory, with free ports in place of the default ones, and stops
// what it started in the background.
func securityShell(t *testing.T, script string) harness.Result {
	var pairs []string
	for _, port := range []int{7400, 7401, 7402, 7480, 7481, 7482} {
		pairs = append(pairs, fmt.Sprint("127.0.0.1:", port), freeport.Address(t))
	}
	// A serve command must not see the variable, which would make it join and not found.
	prelude := fmt.Sprintf(`cd %q
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
controller() { if [ $1 = serve ]; then exec %q "$@"; fi; ROLLCALL_BOOTSTRAP_SERVERS=127.0.0.1:7400,127.0.0.1:7401,127.0.0.1:7402 %[2]q "$@"; }
`, t.TempDir(), harness.Binary())
	result := harness.Start(t, harness.Command{Name: "script", Args: []string{"bash", "-ec", strings.NewReplacer(pairs...).Replace(prelude + script)}}).Result()
	if result.Code != 0 {
		t.Fatalf("the script exited with %d", result.Code)
	}
	return result
}

func TestSecurityManualWorksWordForWord(t *testing.T) {
	page, err := os.ReadFile(filepath.Join("..", "..", "docs", "security.md"))
	harness.Must(t, err)
	var script strings.Builder
	for i, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		if commands := strings.Count(block[1], "\n"); i == 0 && commands > 5 {
			t.Errorf("a secured cluster takes %d commands", commands)
		}
		script.WriteString(block[1])
	}
	out := securityShell(t, script.String()).Stdout
	for _, want := range []string{"certs/node-3\n", "follower", "joined\n", "web-1 ", `"leaderId":`, `"grafana" is revoked`} {
		if !strings.Contains(out, want) {
			t.Errorf("the output lacks %q", want)
		}
	}
}

func TestSecurityWithAnIntermediateCAFromOpenSSL(t *testing.T) {
	result := securityShell(t, `
new() { name=$1; shift; openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=$name -keyout $name.key -out $name.crt "$@" 2>/dev/null; }
leaf() { new $1 -CA middle.crt -CAkey middle.key -addext basicConstraints=CA:FALSE -addext "subjectAltName=$2"; cat middle.crt >> $1.crt; }
as() { name=$1 command=$2; shift 2; controller $command --tls-ca root.crt --tls-cert $name.crt --tls-key $name.key --timeout 20s "$@"; }
new root
new middle -CA root.crt -CAkey root.key
leaf node IP:127.0.0.1,URI:rollcall://node
leaf web 'URI:spiffe://example.test/web,URI:rollcall://member?group=web&id-prefix=web-'
leaf plain DNS:plain.example.test
leaf mistyped 'URI:rollcall://member?group=web&idprefix=web-'
controller serve --listen 127.0.0.1:7400 --http-listen 127.0.0.1:7480 --tls-ca root.crt --tls-cert node.crt --tls-key node.key &
as web status >/dev/null
as web run --id web-1 --group web -- echo joined
as web run --id db-1 --group web -- echo intruded || true
as plain members || true
as mistyped members || true
curl -fsS --cacert root.crt --cert web.crt --key web.key https://127.0.0.1:7480/healthcheck
`)
	for _, want := range []string{"joined\n", `"certificates":{"isHealthy":true}`, `may not act as "db-1"`, `"plain" gives no access`, `"idprefix" is not one of`} {
		if all := result.Stdout + result.Stderr; !strings.Contains(all, want) || strings.Contains(result.Stdout, "intruded") {
			t.Errorf("the output lacks %q, or has too much", want)
		}
	}
}
