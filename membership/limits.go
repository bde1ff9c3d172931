package membership

import (
	"cmp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// The limits on what one member, item or role may hold.
const (
	// MaxNameBytes is for ids, incarnations, addresses, groups, and names of roles and positions.
	MaxNameBytes     = 255
	MaxKeyBytes      = 1 << 10
	MaxValueBytes    = 16 << 10
	MaxRoleDataBytes = 64 << 10
	MaxLabels        = 64
	MaxLabelBytes    = 16 << 10
	MaxPositions     = 1024
	MaxCandidates    = 1024
	maxRoleGroups    = 64
	// maxPutBytes bounds the puts of one announcement as the feed has them, each with its member id.
	maxPutBytes = 8 << 20

	MinSessionTimeout    = 100 * time.Millisecond
	MinHeartbeatInterval = 10 * time.Millisecond
)

// onSchedule is the longest silence of a member that counts as beating on time.
func onSchedule(interval time.Duration) time.Duration { return interval + interval/4 }

func checkLength(what, text string, limit int) error {
	if len(text) > limit {
		return fault.TooLarge.Errorf("the %s has %d bytes, and the limit is %d; shorten it", what, len(text), limit)
	}
	if !utf8.ValidString(text) {
		return fault.Invalid.Errorf("the %s %q is not UTF-8", what, text)
	}
	return nil
}

func checkText(what, text string, limit int) error {
	if err := checkLength(what, text, limit); err != nil {
		return err
	}
	if strings.ContainsFunc(text, unicode.IsControl) {
		return fault.Invalid.Errorf("the %s %q has a control character; remove it", what, text)
	}
	return nil
}

// CheckName refuses an id or the name of a role that is empty, too long or not plain text.
func CheckName(what, name string) error {
	if name == "" {
		return fault.Invalid.Errorf("the %s is missing", what)
	}
	return checkText(what, name, MaxNameBytes)
}

// CheckIncarnation refuses a missing or oversized incarnation, and never repeats it.
func CheckIncarnation(incarnation string) error {
	if incarnation == "" {
		return fault.Invalid.Errorf("the incarnation is missing; make up a random secret for each run of the member, and send it with every call")
	}
	if len(incarnation) > MaxNameBytes {
		return fault.TooLarge.Errorf("the incarnation has %d bytes, and the limit is %d; shorten it", len(incarnation), MaxNameBytes)
	}
	return nil
}

// CheckRegistration checks all of a registration but its incarnation and times.
func CheckRegistration(r *pb.RegisterRequest) error {
	if err := cmp.Or(CheckName("id", r.Id), checkText("group", r.Group, MaxNameBytes), checkText("address", r.Address, MaxNameBytes)); err != nil {
		return err
	}
	if strings.ContainsFunc(r.Address, unicode.IsSpace) {
		return fault.Invalid.Errorf("the address %q has a space; write it as host:port", r.Address)
	}
	if len(r.Labels) > MaxLabels {
		return fault.TooLarge.Errorf("the member has %d labels, and the limit is %d", len(r.Labels), MaxLabels)
	}
	bytes := 0
	for name, value := range r.Labels {
		if err := cmp.Or(CheckName("name of a label", name), checkLength("value of a label", value, MaxLabelBytes)); err != nil {
			return err
		}
		bytes += len(name) + len(value)
	}
	if bytes > MaxLabelBytes {
		return fault.TooLarge.Errorf("the labels have %d bytes in all, and the limit is %d; shorten them", bytes, MaxLabelBytes)
	}
	return nil
}

// CheckPositions checks the positions of one member.
func CheckPositions(positions map[string]int64) error {
	if len(positions) > MaxPositions {
		return fault.TooLarge.Errorf("the member has %d positions, and the limit is %d", len(positions), MaxPositions)
	}
	for name := range positions {
		if err := CheckName("name of a position", name); err != nil {
			return err
		}
	}
	return nil
}

// CheckItem checks an item to put, or with an empty value a key to drop.
func CheckItem(key, value string) error {
	if key == "" {
		return fault.Invalid.Errorf("an item's key is missing")
	}
	return cmp.Or(checkLength("item's key", key, MaxKeyBytes), checkLength("item's value", value, MaxValueBytes))
}

// CheckAnnouncement checks the items of an announcement.
func CheckAnnouncement(r *pb.AnnounceRequest) error {
	bytes := 0
	for _, it := range r.Put {
		if err := CheckItem(it.GetKey(), it.GetValue()); err != nil {
			return err
		}
		bytes += len(r.Id) + len(it.Key) + len(it.Value)
	}
	if bytes > maxPutBytes {
		return fault.TooLarge.Errorf("the puts have %d bytes with the member id counted for each, and the limit is 8 MiB; announce them in several steps", bytes)
	}
	for _, key := range r.Drop {
		if err := CheckItem(key, ""); err != nil {
			return err
		}
	}
	return checkText("digest", r.Digest, MaxNameBytes)
}

// CheckCampaign checks the role and terms of a campaign.
func CheckCampaign(r *pb.CampaignRequest) error {
	if r.MaxLag < 0 {
		return fault.Invalid.Errorf("the maximum lag is %d; it must be 0 or more", r.MaxLag)
	}
	if r.MaxLag > 0 && r.Position == "" {
		return fault.Invalid.Errorf("a maximum lag needs the name of the position that it is measured on")
	}
	return cmp.Or(CheckName("role", r.Role), checkText("position", r.Position, MaxNameBytes))
}

// CheckRoleData checks a role's name and data.
func CheckRoleData(role, data string) error {
	return cmp.Or(CheckName("role", role), checkLength("role's data", data, MaxRoleDataBytes))
}
