package quorum

import (
	"testing"
	"time"

	"github.com/rollcall/rollcall/raftnode"
)

// Opening the stores comes between New and Run, and may be slow. No old cluster can be heard meanwhile.
func TestTimeBeforeRunIsNotTimeSpentListening(t *testing.T) {
	t.Parallel()
	dir, err := raftnode.OpenDir(t.TempDir(), 1)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	m, err := New(Config{Dir: dir, Advertise: "127.0.0.1:1"})
	if err != nil {
		t.Fatal(err)
	}
	if time.Sleep(listenFor); !m.newcomer().Listening {
		t.Error("the node would found a cluster without having listened for its old one")
	}
}
