package links

import (
	"google.golang.org/protobuf/proto"

	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
)

const (
	// batchBytes is the size at which a batch takes nothing more.
	batchBytes = 256 << 10
	// maxBatchBytes leaves a command room for two cursors. The largest announcement fits.
	maxBatchBytes = raftnode.MaxCommandBytes - 128<<10
	// framingBytes is more than the tag and length of an element of a list.
	framingBytes = 8
)

// A batcher turns the pages of a fetch into batches that each fit in a command. It does no I/O.
type batcher struct {
	// after is the cursor that the link has stored, and staged the number of batches in its stage,
	// once the batches that were taken have been committed.
	after  string
	staged uint32

	// What has been added since.
	reset   bool
	changes []*pb.Change
	bytes   int
	last    *pb.FetchResponse
}

// add takes a page over, and reports whether there is room for another.
func (b *batcher) add(page *pb.FetchResponse) bool {
	if page.Reset_ {
		*b = batcher{after: b.after, reset: true}
	}
	for _, c := range page.Changes {
		c.Withdrawals = nil // The machine finds them itself.
		// The member's id on every item could take an announcement to many times its size.
		if c.Items.GetMemberId() != "" {
			for _, it := range c.Items.Put {
				it.MemberId = ""
			}
		}
		b.changes, b.bytes = append(b.changes, c), b.bytes+size(c)
	}
	b.last = page
	return b.bytes < batchBytes
}

// take returns the batches for what has been added; none for bookmarks. Changes too large for one
// command are cut up and staged on a copy of the mirror, so that no reader sees half of one.
func (b *batcher) take() (batches []*storepb.MirrorBatch) {
	parts, staging := [][]*pb.Change{b.changes}, pb.Staging_STAGING_UNSPECIFIED
	if b.bytes > maxBatchBytes {
		var pieces []*pb.Change
		for _, c := range b.changes {
			pieces = append(pieces, split(c)...)
		}
		if parts = runs(append(pieces, &pb.Change{}), size); b.staged == 0 { // Never none, whatever the upstream sent.
			staging = pb.Staging_STAGING_BEGIN_COPY
		}
	}
	if b.reset {
		staging = pb.Staging_STAGING_BEGIN_EMPTY
	} else if len(b.changes) == 0 && (b.staged == 0 || b.last.Partial) {
		return nil
	}
	for _, changes := range parts {
		batches = append(batches, &storepb.MirrorBatch{After: b.after, StagedBatches: b.staged, Changes: changes})
		b.staged++
	}
	if batches[0].Staging = staging; !b.last.Partial {
		last := batches[len(batches)-1]
		last.Cursor, last.UpstreamRevision = b.last.Cursor, b.last.Revision
		b.after, b.staged = last.Cursor, 0
	}
	*b = batcher{after: b.after, staged: b.staged}
	return batches
}

// split returns changes that together do what c does. Its items stay together, since they came in
// one request.
func split(c *pb.Change) (pieces []*pb.Change) {
	for _, run := range runs(c.RemovedMembers, size) {
		pieces = append(pieces, &pb.Change{RemovedMembers: run})
	}
	for _, run := range runs(c.Members, size) {
		pieces = append(pieces, &pb.Change{Members: run})
	}
	if c.Items != nil {
		pieces = append(pieces, &pb.Change{Items: c.Items})
	}
	for _, run := range runs(c.RemovedRoles, func(name string) int { return len(name) + framingBytes }) {
		pieces = append(pieces, &pb.Change{RemovedRoles: run})
	}
	for _, run := range runs(c.Roles, size) {
		pieces = append(pieces, &pb.Change{Roles: run})
	}
	for _, run := range runs(c.RoleData, size) {
		pieces = append(pieces, &pb.Change{RoleData: run})
	}
	return pieces
}

// runs cuts a list into runs that end once they have batchBytes.
func runs[T any](list []T, size func(T) int) (all [][]T) {
	from, bytes := 0, 0
	for i, x := range list {
		if bytes += size(x); bytes >= batchBytes || i == len(list)-1 {
			all, from, bytes = append(all, list[from:i+1]), i+1, 0
		}
	}
	return all
}

func size[M proto.Message](m M) int { return proto.Size(m) + framingBytes }
