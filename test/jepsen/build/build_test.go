//go:build linux

package build

import (
	"os/exec"
	"strings"
	"testing"
)

func TestEveryPatchApplies(t *testing.T) {
	b, err := New(t.TempDir(), false)
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range Mutants {
		if _, err := b.Apply(append(Hooks(), m.Patch)); err != nil {
			t.Errorf("%s: %v", m.Name, err)
		}
	}
	for _, old := range []string{"no such text", "github.com"} {
		if _, err := b.Apply([]Patch{{"go.mod", old, ""}}); err == nil {
			t.Errorf("a patch of %q, which is not there exactly once, was applied", old)
		}
	}
}

func TestReleaseHasNoRig(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", "../../../cmd/controller").Output()
	if err != nil || !strings.Contains(string(imports), "rollcall/raftnode") {
		t.Fatalf("go list gave %q, %v", imports, err)
	}
	if strings.Contains(string(imports), "rollcall/test/") {
		t.Errorf("the controller imports test code:\n%s", imports)
	}
}
