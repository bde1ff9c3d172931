//go:build linux && tools

package tools

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rollcall/rollcall/test/harness"
)

const deployFiles = checkout + "/docs/deploy"

func deployFile(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(deployFiles, name))
	harness.Must(t, err)
	return string(text)
}

func TestDeploySystemdAcceptsTheUnit(t *testing.T) {
	dir := t.TempDir()
	unit := strings.ReplaceAll(deployFile(t, "rollcall.service"), "/usr/local/bin/controller", harness.Binary())
	harness.Must(t, os.WriteFile(filepath.Join(dir, "rollcall.service"), []byte(unit), 0o644))
	// An unknown key is only a warning.
	if said := runIn(t, dir, "systemd-analyze", "verify", "./rollcall.service"); strings.Contains(said, "rollcall.service") {
		t.Error(said)
	}
	runIn(t, dir, "systemd-analyze", "security", "--offline=true", "--threshold=20", "./rollcall.service")
}

func TestDeployComposeAcceptsItsFile(t *testing.T) {
	mustContain(t, runIn(t, deployFiles, "docker-compose", "config"), "--advertise=ctl-3:7400")
}

func TestDeployKubernetesTypesAcceptTheManifests(t *testing.T) {
	decode := func(manifests string) (string, error) {
		command := exec.CommandContext(t.Context(), "go", "-C", "testdata/kubecheck", "run", ".")
		command.Stdin = strings.NewReader(manifests)
		output, err := command.CombinedOutput()
		return string(output), err
	}
	manifests := deployFile(t, "kubernetes.yaml")
	if kinds, err := decode(manifests); err != nil || !strings.HasSuffix(kinds, "Service\nPodDisruptionBudget\nStatefulSet\n") {
		t.Errorf("%v:\n%s", err, kinds)
	}
	if said, err := decode(strings.Replace(manifests, "livenessProbe", "livenessprobe", 1)); err == nil || !strings.Contains(said, "unknown field") {
		t.Errorf("a mistyped field gives %v:\n%s", err, said)
	}
}
