package membership

import (
	"math"
	"slices"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// MaxCheckpoints is how many checkpoints a link keeps.
const MaxCheckpoints = 64

// Translate returns the newest checkpoint that is not ahead of the upstream revision, or nil.
func Translate(kept []*pb.Checkpoint, upstream uint64) *pb.Checkpoint {
	for _, c := range slices.Backward(kept) {
		if c.UpstreamRevision <= upstream {
			return c
		}
	}
	return nil
}

// AddCheckpoint returns the list with a newer checkpoint, and never modifies it. One that repeats
// the newest is left out, and one that goes back in the upstream discards the others.
func AddCheckpoint(kept []*pb.Checkpoint, c *pb.Checkpoint) []*pb.Checkpoint {
	if len(kept) == 0 || c.UpstreamRevision < kept[len(kept)-1].UpstreamRevision {
		return []*pb.Checkpoint{c}
	}
	if c.UpstreamRevision == kept[len(kept)-1].UpstreamRevision {
		return kept
	}
	kept = append(slices.Clone(kept), c)
	if len(kept) <= MaxCheckpoints {
		return kept
	}
	// The one goes whose loss leaves the smallest gap for its age. The oldest and the newest stay.
	spare, least := 0, math.Inf(1)
	for i := 1; i < len(kept)-1; i++ {
		gap, age := kept[i+1].UpstreamRevision-kept[i-1].UpstreamRevision, c.UpstreamRevision-kept[i].UpstreamRevision
		if loss := float64(gap) / float64(age); loss < least {
			spare, least = i, loss
		}
	}
	return slices.Delete(kept, spare, spare+1)
}
