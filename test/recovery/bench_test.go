//go:build linux

package recovery

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/test/harness"
)

// BenchmarkMillionItems times the commands, on 100 members with 10,000 items each.
func BenchmarkMillionItems(b *testing.B) {
	c := harness.New(b, harness.Options{Voters: 1})
	app, n, file := c.Client("app"), c.Node(1), filepath.Join(b.TempDir(), "rollcall.backup")
	for member := range 100 {
		m, err := app.Join(b.Context(), client.Member{ID: fmt.Sprint("store-", member)})
		harness.Must(b, err)
		items := make([]client.Item, 10_000)
		for i := range items {
			items[i] = client.Item{Key: fmt.Sprintf("segments/table-%03d/%011d", member, i), Value: fmt.Sprintf("%032d", i)}
		}
		harness.Must(b, m.Announce(b.Context(), items...))
	}
	b.Run("backup", func(b *testing.B) {
		for b.Loop() {
			succeed(b, "backup", file, "--bootstrap-servers", n.Address)
		}
		stat, err := os.Stat(file)
		harness.Must(b, err)
		b.ReportMetric(float64(stat.Size())/(1<<20), "MiB")
	})
	app.Close()
	n.Kill()
	b.Run("restore", func(b *testing.B) {
		for b.Loop() {
			n.Wipe()
			succeed(b, "restore", file, "--data-dir", n.Dir)
		}
	})
	b.Run("start", func(b *testing.B) {
		for b.Loop() {
			n.Start()
			n.AwaitReady()
			n.Kill()
		}
	})
}

func succeed(t testing.TB, args ...string) {
	t.Helper()
	if result := harness.CLI(t, args...); result.Code != 0 {
		t.Fatal(result.Stderr)
	}
}
