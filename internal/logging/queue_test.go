package logging

import (
	"bytes"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
)

func TestReaderThatStopsReadingCostsLinesAndBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		q := NewQueue(w)
		fmt.Fprintln(q, "first")
		synctest.Wait()
		for range 2 * maxQueuedLines {
			fmt.Fprintln(q, "more")
		}
		go func() {
			q.Close()
			w.Close()
		}()
		written, _ := io.ReadAll(r)
		if got := bytes.Count(written, []byte("\n")); got != 1+maxQueuedLines || !bytes.HasPrefix(written, []byte("first\n")) {
			t.Errorf("%d lines were written", got)
		}
	})
}
