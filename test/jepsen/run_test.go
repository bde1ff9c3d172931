//go:build linux && jepsen

package jepsen

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/rollcall/rollcall/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// TestRun is one run, as cmd/jepsen starts it.
func TestRun(t *testing.T) {
	var config Config
	if err := json.Unmarshal([]byte(os.Getenv(ConfigVariable)), &config); err != nil {
		t.Fatalf("%s: %v; start the fault tests with \"make jepsen\"", ConfigVariable, err)
	}
	Run(t, config)
}
