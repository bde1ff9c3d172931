package server

import (
	"sync"
	"sync/atomic"
)

// maxIdleWorkers bounds the goroutines that wait for a job with their stacks already grown.
const maxIdleWorkers = 512

// workers runs jobs at once, on a waiting goroutine if there is one.
type workers struct {
	jobs chan job
	idle atomic.Int32
	all  sync.WaitGroup
}

func newWorkers() *workers { return &workers{jobs: make(chan job)} }

func (w *workers) run(j job) {
	select {
	case w.jobs <- j:
	default:
		w.all.Go(func() { w.work(j) })
	}
}

func (w *workers) work(j job) {
	for open := true; open; w.idle.Add(-1) {
		j.run()
		j, open = job{}, false
		if w.idle.Add(1) <= maxIdleWorkers {
			j, open = <-w.jobs
		}
	}
}

// close may be called only when no stream is left.
func (w *workers) close() {
	close(w.jobs)
	w.all.Wait()
}
