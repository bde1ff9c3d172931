package guard

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == Subcommand {
		if err := Serve(); err != nil {
			panic(err)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

func newGuardian(t *testing.T) *Guardian {
	t.Helper()
	g, err := New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(g.Close)
	return g
}

func shell(script string, grace time.Duration) Command {
	return Command{Args: []string{"sh", "-c", script}, Grace: grace}
}

// startStubborn starts a command and a child of it that both ignore SIGTERM, and returns the child's pid.
func startStubborn(t *testing.T, g *Guardian) (int, <-chan Result) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pid")
	c := shell(`trap "" TERM; sleep 100 & echo $! > "$OUT"; wait`, 20*time.Millisecond)
	c.Env = []string{"OUT=" + path}
	done := g.Start(c, time.Now().Add(time.Hour))
	for late := time.Now().Add(time.Minute); time.Now().Before(late); time.Sleep(time.Millisecond) {
		if text, _ := os.ReadFile(path); strings.HasSuffix(string(text), "\n") {
			pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
			return pid, done
		}
	}
	t.Fatal("the command did not start")
	return 0, nil
}

func TestOneGuardianRunsCommandsInTurn(t *testing.T) {
	g := newGuardian(t)
	for script, want := range map[string]int{"true": 0, "exit 7": 7, "kill -TERM $$": 143, "sleep 100 & exit 3": 3} {
		if got := <-g.Start(shell(script, time.Second), time.Time{}); got != (Result{Code: want}) {
			t.Errorf("%s: got %+v, want the code %d", script, got, want)
		}
		g.Stop(syscall.SIGKILL) // A late order must not reach the next command.
	}
	if got := <-g.Start(Command{Args: []string{t.TempDir()}}, time.Time{}); got.Code != CodeCannotRun || got.Failure == "" {
		t.Errorf("running a directory gave %+v", got)
	}
}

func TestArgumentsPassByteForByte(t *testing.T) {
	c := shell(`test "$0" = "$(printf 'caf\351')"`, time.Second)
	c.Args = append(c.Args, "caf\xe9")
	if got := <-newGuardian(t).Start(c, time.Time{}); got != (Result{}) {
		t.Fatalf("got %+v", got)
	}
}

func TestWholeGroupEnds(t *testing.T) {
	for name, c := range map[string]struct {
		act     func(*Guardian)
		expired bool
	}{
		"when told to stop":      {act: func(g *Guardian) { g.Stop(syscall.SIGTERM) }},
		"when its owner is gone": {act: func(g *Guardian) { g.orders.Close() }},
		"at the deadline":        {act: func(g *Guardian) { g.Extend(time.Now().Add(50 * time.Millisecond)) }, expired: true},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuardian(t)
			pid, done := startStubborn(t, g)
			c.act(g)
			if got, want := <-done, (Result{Code: 137, Expired: c.expired}); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
			if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
				t.Errorf("the command's child is still there: %v", err)
			}
		})
	}
}

func TestNothingStartsTooCloseToItsDeadline(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ran")
	got := <-newGuardian(t).Start(Command{Args: []string{"touch", path}, Grace: time.Hour}, time.Now().Add(time.Minute))
	if _, err := os.Stat(path); err == nil || got != (Result{Expired: true}) {
		t.Fatalf("got %+v, and the file: %v", got, err)
	}
}
