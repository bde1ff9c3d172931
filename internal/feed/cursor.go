package feed

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// maxCursorBytes has room for the largest filter and place.
const maxCursorBytes = 32 << 10

// A History names the sequence of changes that revisions count: one cluster's, since its last restore.
type History struct{ cluster, history uint32 }

// NewHistory returns the History with these ids.
func NewHistory(clusterID, historyID string) History {
	return History{crc32.ChecksumIEEE([]byte(clusterID)), crc32.ChecksumIEEE([]byte(historyID))}
}

// A Cursor is a reader's place in the feed, or in a listing.
type Cursor struct {
	// History is zero for a reader that has nothing yet.
	History  History
	Revision uint64
	Filter   membership.Filter
	// Target, while a reset is under way, is the revision at which it is complete.
	Target uint64
	// Pin is set while the state at Revision is being handed out in parts.
	Pin  *storepb.Pin
	Seen Seen
}

// String returns the form that users see. It ends in a checksum, so that a cursor that was cut
// short or mistyped is refused and not taken for another place.
func (c Cursor) String() string {
	wire := &storepb.Cursor{Cluster: c.History.cluster, History: c.History.history, Revision: c.Revision, Target: c.Target, Pin: c.Pin,
		SeenUpstream: c.Seen.Upstream, SeenIn: c.Seen.In}
	if f := c.Filter; f.Kinds != membership.DefaultKinds || len(f.Groups) > 0 || f.Prefix != "" || f.Candidate != "" || f.Link != "" {
		wire.Filter = f.Proto()
	}
	raw := marshal(make([]byte, 0, 48), wire)
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw)))
}

// ParseCursor reads a cursor or page token that a node of the history's cluster gave out. What
// names it in errors.
func ParseCursor(what, text string, history History) (Cursor, error) {
	var wire storepb.Cursor
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimSpace(text[:min(len(text), maxCursorBytes)]))
	end := len(raw) - crc32.Size
	if err != nil || end <= 0 || crc32.ChecksumIEEE(raw[:end]) != binary.BigEndian.Uint32(raw[end:]) || proto.Unmarshal(raw[:end], &wire) != nil {
		return Cursor{}, fault.Invalid.Errorf("the %s is malformed; pass it exactly as it was given, or leave it out to start over", what)
	}
	if wire.Cluster != history.cluster {
		return Cursor{}, fault.WrongCluster.Errorf("the %s is from another cluster; check the address, or leave it out to start over", what)
	}
	filter, err := membership.NewFilter(wire.Filter)
	return Cursor{History: History{wire.Cluster, wire.History}, Revision: wire.Revision, Filter: filter, Target: wire.Target, Pin: wire.Pin,
		Seen: Seen{wire.SeenUpstream, wire.SeenIn}}, err
}

// Open returns the place that a fetch starts from, given its cursor and filter, either of which
// may be empty.
func Open(text string, wire *pb.Filter, history History) (Cursor, error) {
	filter, err := membership.NewFilter(wire)
	if err != nil || text == "" {
		return Cursor{Filter: filter}, err
	}
	c, err := ParseCursor("cursor", text, history)
	if err != nil || proto.Size(wire) == 0 {
		return c, err
	}
	if len(wire.Kinds) == 0 {
		filter.Kinds = c.Filter.Kinds
	}
	filter.Link = cmp.Or(filter.Link, c.Filter.Link)
	if !c.Filter.Covers(filter) || c.Pin != nil && !filter.Covers(c.Filter) {
		return c, fault.Invalid.Errorf("the cursor was made for another filter; leave the filter out to keep that one, or the cursor to start over")
	}
	c.Filter = filter
	return c, nil
}
