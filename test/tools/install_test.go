//go:build linux && tools

package tools

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/rollcall/rollcall/internal/freeport"
	"github.com/rollcall/rollcall/test/harness"
)

const (
	checkout   = "../.."
	modulePath = "github.com/rollcall/rollcall"
)

// runIn runs a program that must succeed, and returns all that it printed. Leading arguments of the
// form NAME=VALUE are variables.
func runIn(t *testing.T, dir string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "env", args...)
	command.Dir = dir
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}

func mustContain(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Fatalf("%q is not in:\n%s", want, text)
	}
}

// cloneCheckout returns a clone of the commit that is checked out, and that commit.
func cloneCheckout(t *testing.T) (dir, commit string) {
	dir = t.TempDir()
	runIn(t, checkout, "git", "clone", "--quiet", ".", dir)
	runIn(t, dir, "git", "checkout", "--quiet", "-B", "main")
	return dir, strings.TrimSpace(runIn(t, dir, "git", "rev-parse", "HEAD"))
}

func TestInstallFromAClone(t *testing.T) {
	clone, commit := cloneCheckout(t)
	bin := t.TempDir()
	runIn(t, clone, "GOBIN="+bin, "GOFLAGS=-buildvcs=true", "make", "install")
	mustContain(t, runIn(t, bin, "./controller", "version"), "controller v")
	mustContain(t, runIn(t, bin, "go", "version", "-m", "controller"), "vcs.revision="+commit)
}

func TestInstallTheClientInAnotherModule(t *testing.T) {
	clone, commit := cloneCheckout(t)
	module := t.TempDir()
	harness.Must(t, os.CopyFS(module, os.DirFS("testdata/importer")))
	runIn(t, module, "go", "mod", "init", "example.com/importer")
	runIn(t, module, "GOPRIVATE="+modulePath, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+clone+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath,
		"go", "get", modulePath+"/client@"+commit)
	runIn(t, module, "go", "build", "-o", "importer")
	if linked := runIn(t, module, "go", "version", "-m", "importer"); strings.Contains(linked, "hashicorp") || strings.Contains(linked, "bbolt") {
		t.Errorf("the client brings the server's dependencies:\n%s", linked)
	}
	c := harness.New(t, harness.Options{Voters: 1})
	mustContain(t, runIn(t, module, "./importer", c.Node(1).Address), "importer MEMBER_STATE_ALIVE")
}

func TestInstallFromDistAndRunTheFirstExample(t *testing.T) {
	dist, platform := t.TempDir(), runtime.GOOS+"-"+runtime.GOARCH
	runIn(t, checkout, "make", "dist", "DIST="+dist, "PLATFORMS="+platform, "VERSION=v9.8.7")
	mustContain(t, runIn(t, dist, "sha256sum", "--check", "SHA256SUMS"), platform+": OK")
	controller := filepath.Join(dist, "controller-"+platform)
	file, err := elf.Open(controller)
	harness.Must(t, err)
	defer file.Close()
	if file.Section(".interp") != nil {
		t.Error("the binary is not static")
	}

	t.Chdir(t.TempDir())
	mustContain(t, runIn(t, ".", controller, "version"), "controller v9.8.7 ")
	port := freeport.Block(t, 6)
	servers := fmt.Sprintf("ROLLCALL_BOOTSTRAP_SERVERS=127.0.0.1:%d", port)
	dev := harness.Start(t, harness.Command{Name: "dev", Args: []string{controller, "dev", "--port", fmt.Sprint(port), "--http-port", fmt.Sprint(port + 3)}})
	dev.AwaitOutput("is up")
	mustContain(t, runIn(t, ".", servers, controller, "leader"), "127.0.0.1:")
	member := harness.Start(t, harness.Command{Name: "run", Env: []string{servers},
		Args: []string{controller, "run", "--id", "web-1", "--group", "web", "--address", "127.0.0.1:8080"}})
	harness.Await(t, "web-1 to be alive", func() bool {
		return strings.Contains(runIn(t, ".", servers, controller, "members", "--state", "alive"), "web-1")
	})
	endpoints, err := fetch(fmt.Sprintf("http://127.0.0.1:%d/v1/endpoints/web", port+3))
	harness.Must(t, err)
	mustContain(t, string(endpoints), "127.0.0.1:8080")
	watch := harness.Start(t, harness.Command{Name: "watch", Env: []string{servers}, Args: []string{controller, "watch"}})
	watch.AwaitLog("Watching")
	member.Kill()
	watch.AwaitOutput("web-1", "suspect")
	if code := dev.Term(); code != 0 {
		t.Errorf("dev exited with %d", code)
	}
}
