package membership

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// maxDigestBytes bounds each half of a digest.
const maxDigestBytes = 2 << 20

// Digest returns what has moved since the last one, or nil if there is nothing to say. Positions
// that do not fit wait for the next. Wall is the wall clock's reading at now.
func (d *Detector) Digest(now time.Duration, wall time.Time) *pb.HeartbeatDigest {
	digest, bytes, alive := &pb.HeartbeatDigest{Time: timestamppb.New(wall)}, 0, 0
	for _, s := range d.sessions {
		if s.over {
			continue
		}
		if !s.suspect {
			alive++
		}
		moved := !s.unheard && s.heardAt != s.digested
		late := !s.suspect && (s.unheard || now-s.heardAt > onSchedule(s.member.HeartbeatInterval.AsDuration()))
		if !late && (!s.suspect || !moved) {
			continue
		}
		h := s.entry()
		if !s.unheard {
			h.LastHeard, s.digested = wallTime(s.heardAt, now, wall), s.heardAt
		}
		digest.Late = append(digest.Late, h)
		if bytes += overheadBytes + len(h.MemberId) + len(h.Group); bytes > maxDigestBytes {
			digest.Time, digest.Late = nil, nil // Too many are late to vouch for the rest.
			break
		}
	}
	for bytes = 0; len(d.moved) > 0 && bytes < maxDigestBytes; d.moved = d.moved[1:] {
		s := d.moved[0]
		if d.moved[0], s.moved = nil, false; !s.over {
			h := s.entry()
			h.Positions = s.positions
			digest.Moved = append(digest.Moved, h)
			bytes += overheadBytes + len(h.MemberId) + len(h.Group) + positionBytes(h.Positions)
		}
	}
	if (alive == 0 || digest.Time == nil) && len(digest.Late)+len(digest.Moved) == 0 {
		return nil
	}
	return digest
}

func (s *session) entry() *pb.Heard {
	return &pb.Heard{MemberId: s.member.Id, Group: s.member.Group, Epoch: s.member.Epoch}
}

// Capacity is what the command of a digest must carry.
func (d *Detector) Capacity() *storepb.Capacity { return d.config.Capacity }
