package server

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/raftnode"
)

func TestStorageCheckNamesTheDisk(t *testing.T) {
	dir := t.TempDir()
	for want, err := range map[string]error{
		"<nil>": checkStorage(raftnode.Status{}, dir, 2*time.Second),
		"the disk is stalled: a write to " + dir + " has taken more than 2s": checkStorage(raftnode.Status{DiskStalled: true}, dir, 2*time.Second),
		"the data directory cannot be reached: stat " + dir + "/gone":        checkStorage(raftnode.Status{}, dir+"/gone", 2*time.Second),
	} {
		if !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
