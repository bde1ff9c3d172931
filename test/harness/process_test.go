//go:build linux

package harness

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestAProcessOutlivesTheEndOfOtherThreads(t *testing.T) {
	var children []*Process
	for range 5 {
		children = append(children, Start(t, Command{Name: "sleeper", Args: []string{"sleep", "60"}}))
		var threads sync.WaitGroup
		for range 20 {
			threads.Go(runtime.LockOSThread) // The thread ends with the goroutine, as a Process's does.
		}
		threads.Wait()
	}
	time.Sleep(100 * time.Millisecond)
	for i, p := range children {
		if !p.Running() {
			t.Errorf("child %d was killed", i)
		}
	}
}

func TestAPausedProcessHasStopped(t *testing.T) {
	p := Start(t, Command{Name: "spinner", Args: []string{"sh", "-c", "while :; do :; done"}})
	for range 100 {
		p.Pause()
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
		if Must(t, err); !strings.Contains(string(status), "(stopped)") {
			t.Fatalf("%s", status)
		}
		p.Resume()
	}
}
