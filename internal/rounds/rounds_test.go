package rounds

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestACallerNeverJoinsARoundThatHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		rs, outcomes, returned := New(), make(chan error), make(chan error, 3)
		go rs.Serve(ctx, func() error { return <-outcomes })
		call := func() {
			go func() { returned <- rs.Join(t.Context()) }()
			synctest.Wait()
		}
		end := func(outcome error, callers int) {
			t.Helper()
			outcomes <- outcome
			if synctest.Wait(); len(returned) != callers {
				t.Fatalf("the round served %d callers, not %d", len(returned), callers)
			}
			for range callers {
				if err := <-returned; !errors.Is(err, outcome) {
					t.Fatalf("a caller got %v, not %v", err, outcome)
				}
			}
		}
		passing, final := errors.New("passing"), errors.New("final")
		call()
		call()
		call()
		end(nil, 1)
		call()
		end(passing, 2)
		call()
		stop()
		end(final, 2)
		if err := rs.Join(t.Context()); !errors.Is(err, final) {
			t.Fatalf("a later caller got %v", err)
		}
	})
}
