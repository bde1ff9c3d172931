package history

import (
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/jepsen/model"
)

// A Recorder writes a History. It is safe for concurrent use.
type Recorder struct {
	began time.Time

	mu      sync.Mutex
	history History
	// versions holds the distinct changes of each revision.
	versions map[uint64][]*pb.Change
}

// NewRecorder begins a history now.
func NewRecorder() *Recorder {
	return &Recorder{began: time.Now(), versions: map[uint64][]*pb.Change{}}
}

// Now is the time as a History has it.
func (r *Recorder) Now() time.Duration { return time.Since(r.began) }

// At converts a reading of the test's clock.
func (r *Recorder) At(t time.Time) time.Duration { return t.Sub(r.began) }

// Edit runs a quick function on the history.
func (r *Recorder) Edit(edit func(*History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(&r.history)
}

// Copy returns the history so far.
func (r *Recorder) Copy() (h *History) {
	r.Edit(func(live *History) {
		h = new(*live)
		// Only these have entries that change.
		h.Ops, h.Leases, h.Tenures, h.Faults = slices.Clone(h.Ops), slices.Clone(h.Leases), slices.Clone(h.Tenures), slices.Clone(h.Faults)
	})
	return h
}

// track adds an entry to one of the history's lists, and returns a function that replaces it.
func track[T any](r *Recorder, list *[]T, entry T) (update func(T)) {
	var i int
	r.Edit(func(*History) { i, *list = len(*list), append(*list, entry) })
	return func(entry T) { r.Edit(func(*History) { (*list)[i] = entry }) }
}

// Lease adds a lease, and returns a function that brings it up to date.
func (r *Recorder) Lease(l Lease) func(Lease) { return track(r, &r.history.Leases, l) }

// Tenure is Lease for a tenure.
func (r *Recorder) Tenure(t Tenure) func(Tenure) { return track(r, &r.history.Tenures, t) }

// Fault is Lease for a fault.
func (r *Recorder) Fault(f Fault) func(Fault) { return track(r, &r.history.Faults, f) }

// Do records a call, which fills in what the answer said. It has Failed only if the error says that
// it surely did not happen.
func (r *Recorder) Do(op Op, call func(*Op) error) (Op, error) {
	op.From, op.Outcome = r.Now(), Unknown
	update := track(r, &r.history.Ops, op)
	err := call(&op)
	op.Until = r.Now()
	if why := fault.From(err); why == nil {
		op.Outcome = OK
	} else if op.Error = string(why.Reason) + ": " + why.Message; why.NotApplied() {
		op.Outcome = Failed
	}
	update(op)
	return op, err
}

// Reader returns the function to which one reader of the whole feed gives its pages.
func (r *Recorder) Reader(name string) func(*pb.FetchResponse) {
	var staged *model.Record
	return func(response *pb.FetchResponse) {
		now := r.Now()
		page := Page{Reader: name, Revision: response.Revision, Reset: response.Reset_, Partial: response.Partial}
		if page.Reset {
			staged = model.New()
			staged.Revision = page.Revision
		}
		changes := response.Changes
		for ; staged != nil && len(changes) > 0 && changes[0].Revision == staged.Revision; changes = changes[1:] {
			staged.Apply(changes[0])
		}
		r.Edit(func(h *History) {
			if staged != nil && (len(changes) > 0 || !page.Partial) {
				h.Resets, staged = append(h.Resets, Reset{name, now, staged}), nil
			}
			for _, c := range changes {
				page.Changes = append(page.Changes, c.Revision)
				if !slices.ContainsFunc(r.versions[c.Revision], func(known *pb.Change) bool { return proto.Equal(known, c) }) {
					r.versions[c.Revision] = append(r.versions[c.Revision], c)
					h.Changes = append(h.Changes, Change{now, name, Step{c}})
				}
			}
			h.Pages = append(h.Pages, page)
		})
	}
}
