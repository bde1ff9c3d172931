package client

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// announceBytes is the size of one request of a large set. It is small enough that other
	// members' writes do not wait long behind it.
	announceBytes = 256 << 10
	// entryBytes is the most that an item or key takes on the wire besides its text.
	entryBytes = 10
	// maxAtomicBytes leaves room in a request for its stamp.
	maxAtomicBytes = rpc.MaxRequestBytes - 1<<10
)

// An Item is a key and value. MemberID is ignored in an announcement.
type Item = membership.Item

// Announce adds items, or changes their values; of several with one key, the last counts. A bad
// item refuses the whole call before anything is sent. Up to 256 KiB go in one atomic step, and
// more in several, of which the earlier ones stay if the cluster refuses one.
//
// A restarted process whose first announcement is the whole set that it had gets it back by
// digest, without sending it.
func (m *Membership) Announce(ctx context.Context, items ...Item) error {
	return m.changeItems(ctx, items, nil, announceBytes)
}

// Drop withdraws items. A key that the member does not have is ignored.
func (m *Membership) Drop(ctx context.Context, keys ...string) error {
	return m.changeItems(ctx, nil, keys, announceBytes)
}

// Update drops and then puts items in one atomic step, which must fit a request of 4 MiB. The puts,
// with the member id counted for each, may come to 8 MiB.
func (m *Membership) Update(ctx context.Context, put []Item, drop []string) error {
	if bytes := sizeOf("", put, drop); bytes > maxAtomicBytes {
		return fault.TooLarge.Errorf("the update has %d bytes, and the limit on one atomic step is 4 MiB; use Announce and Drop, which split it", bytes)
	}
	if err := membership.CheckAnnouncement(&pb.AnnounceRequest{Id: m.ID(), Put: wireItems(put)}); err != nil {
		return err
	}
	return m.changeItems(ctx, put, drop, math.MaxInt)
}

// Replace makes the items the member's whole set, and sends only the difference. A difference too
// large for one step puts before it drops.
func (m *Membership) Replace(ctx context.Context, items []Item) error {
	if err := checkItems(items, nil); err != nil {
		return err
	}
	items = sortedSet(items)
	return m.writer.do(ctx, &job{run: func(w *writer) error {
		if restored, err := w.reclaim(items, w.write); restored || err != nil {
			return err
		}
		var drop []string
		for key := range w.items {
			if _, kept := slices.BinarySearchFunc(items, key, func(it Item, key string) int { return strings.Compare(it.Key, key) }); !kept {
				drop = append(drop, key)
			}
		}
		slices.Sort(drop)
		err := w.announceSplit(slices.DeleteFunc(items, func(it Item) bool {
			value, held := w.items[it.Key]
			return held && value == it.Value
		}), drop, w.write)
		if err != nil || !w.owing {
			return err
		}
		return w.restoreItems(w.write) // The cluster lacks some that the difference left out.
	}})
}

func (m *Membership) changeItems(ctx context.Context, put []Item, drop []string, maxStepBytes int) error {
	if err := checkItems(put, drop); err != nil {
		return err
	}
	if len(put)+len(drop) == 0 {
		return m.Err()
	}
	// The job may outlive the call, so it shares no slice with the caller.
	if bytes := sizeOf(m.ID(), put, drop); bytes <= maxStepBytes {
		return m.writer.do(ctx, &job{put: wireItems(put), drop: slices.Clone(drop), bytes: bytes})
	}
	set, keys := sortedSet(put), slices.Sorted(slices.Values(drop))
	return m.writer.do(ctx, &job{run: func(w *writer) error {
		if restored, err := w.reclaim(set, w.write); restored || err != nil {
			return err
		}
		return w.announceSplit(set, keys, w.write)
	}})
}

func checkItems(put []Item, drop []string) error {
	for _, it := range put {
		if err := membership.CheckItem(it.Key, it.Value); err != nil {
			return err
		}
	}
	return membership.CheckAnnouncement(&pb.AnnounceRequest{Drop: drop})
}

// sizeOf counts the member id for each put, as the feed does.
func sizeOf(id string, put []Item, drop []string) (bytes int) {
	for _, it := range put {
		bytes += entryBytes + len(id) + len(it.Key) + len(it.Value)
	}
	for _, key := range drop {
		bytes += entryBytes + len(key)
	}
	return bytes
}

func byKey(a, b Item) int { return strings.Compare(a.Key, b.Key) }

// sortedSet returns a copy in order of key, with the last item of each key.
func sortedSet(items []Item) []Item {
	set := make([]Item, len(items))
	order := make([]int, len(items))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int {
		if c := byKey(items[a], items[b]); c != 0 {
			return c
		}
		return b - a
	})
	for i, from := range order {
		set[i] = items[from]
	}
	return slices.CompactFunc(set, func(a, b Item) bool { return a.Key == b.Key })
}

func wireItems(items []Item) []*pb.Item {
	wire, slab := make([]*pb.Item, len(items)), make([]pb.Item, len(items))
	for i, it := range items {
		slab[i].Key, slab[i].Value, wire[i] = it.Key, it.Value, &slab[i]
	}
	return wire
}

// sharing counts the jobs at the head of the queue that can be done as one. A request drops before
// it puts, so it ends before a job that drops what an earlier one puts.
func sharing(queue []*job) int {
	if len(queue) < 2 || queue[0].run != nil {
		return min(len(queue), 1)
	}
	var put map[string]bool
	bytes, indexed := 0, 0
	for n, j := range queue {
		if bytes += j.bytes; n > 0 && (j.run != nil || bytes > announceBytes) {
			return n
		}
		if len(j.drop) == 0 {
			continue
		}
		if put == nil {
			put = map[string]bool{}
		}
		for ; indexed < n; indexed++ {
			for _, it := range queue[indexed].put {
				put[it.Key] = true
			}
		}
		if slices.ContainsFunc(j.drop, func(key string) bool { return put[key] }) {
			return n
		}
	}
	return len(queue)
}

// announceTogether does the jobs in one request. If that is refused it does each alone, so that
// a refusal reaches only the callers that it concerns.
func (w *writer) announceTogether(jobs []*job) {
	put, drop := slices.Clip(jobs[0].put), slices.Clip(jobs[0].drop)
	for _, j := range jobs[1:] {
		put, drop = append(put, j.put...), append(drop, j.drop...)
	}
	if w.dormant {
		set := make([]Item, len(put))
		for i, it := range put {
			set[i] = Item{Key: it.Key, Value: it.Value}
		}
		if restored, err := w.reclaim(sortedSet(set), w.write); restored || err != nil {
			settleAll(jobs, err)
			return
		}
	}
	err := w.announce(put, drop, w.write)
	for _, j := range jobs {
		if err != nil && fault.From(err).NotApplied() && len(jobs) > 1 && w.member.Err() == nil {
			j.settle(w.announce(j.put, j.drop, w.write))
		} else {
			j.settle(err)
		}
	}
}

func (w *writer) announce(put []*pb.Item, drop []string, send sender) error {
	err := send(pb.Members_Announce_FullMethodName, new(pb.AnnounceResponse), func(s stamp) proto.Message {
		return &pb.AnnounceRequest{Id: s.id, Epoch: s.epoch, Incarnation: s.incarnation, Sequence: s.sequence, Put: put, Drop: drop}
	})
	if err != nil {
		return err
	}
	if w.dormant = false; w.items == nil {
		w.items = make(map[string]string, len(put))
	}
	for _, key := range drop {
		delete(w.items, key)
	}
	for _, it := range put {
		w.items[it.Key] = it.Value
	}
	return nil
}

// announceSplit sends the puts and then the drops, which share no key, in requests of announceBytes.
func (w *writer) announceSplit(put []Item, drop []string, send sender) error {
	if w.items == nil {
		w.items = make(map[string]string, len(put))
	}
	for len(put)+len(drop) > 0 {
		puts, drops, bytes := 0, 0, 0
		for ; puts < len(put) && bytes < announceBytes; puts++ {
			bytes += sizeOf(w.member.ID(), put[puts:puts+1], nil)
		}
		for ; drops < len(drop) && bytes < announceBytes; drops++ {
			bytes += sizeOf("", nil, drop[drops:drops+1])
		}
		if err := w.announce(wireItems(put[:puts]), drop[:drops], send); err != nil {
			return err
		}
		put, drop = put[puts:], drop[drops:]
	}
	return nil
}

// reclaim gets dormant items back if they are exactly the sorted set, and otherwise has them dropped.
func (w *writer) reclaim(set []Item, send sender) (restored bool, err error) {
	if !w.dormant {
		return false, nil
	}
	var answer pb.AnnounceResponse
	digest := membership.Digest(slices.Values(set))
	if err := send(pb.Members_Announce_FullMethodName, &answer, func(s stamp) proto.Message {
		return &pb.AnnounceRequest{Id: s.id, Epoch: s.epoch, Incarnation: s.incarnation, Sequence: s.sequence, Digest: digest}
	}); err != nil {
		return false, err
	}
	if w.dormant = false; answer.Restored && len(w.items) == 0 {
		w.items = make(map[string]string, len(set))
		for _, it := range set {
			w.items[it.Key] = it.Value
		}
	}
	return answer.Restored, nil
}

// restoreItems gives a new epoch the items of the last one. A member that has announced nothing yet
// leaves a predecessor's dormant items for its first announcement.
func (w *writer) restoreItems(send sender) (err error) {
	defer func() { w.owing, w.retryAt = err != nil, time.Now().Add(refusalPause) }()
	if len(w.items) == 0 {
		return nil
	}
	set := make([]Item, 0, len(w.items))
	for key, value := range w.items {
		set = append(set, Item{Key: key, Value: value})
	}
	slices.SortFunc(set, byKey)
	if restored, err := w.reclaim(set, send); restored || err != nil {
		return err
	}
	return w.announceSplit(set, nil, send)
}
