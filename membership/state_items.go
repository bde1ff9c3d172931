package membership

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"iter"
	"strings"

	"github.com/tidwall/btree"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// An item is three words, because there are millions: the items of a member that have no value
// share one holding.
type item struct {
	key string
	*holding
}

type holding struct {
	owner *owner
	value string
}

type owner struct {
	id, group string
	blank     holding
}

func newOwner(id, group string) *owner {
	o := &owner{id: id, group: group}
	o.blank.owner = o
	return o
}

func (a item) less(b item) bool {
	if order := strings.Compare(a.key, b.key); order != 0 {
		return order < 0
	}
	return a.owner.id < b.owner.id
}

func (a item) bytes() int { return overheadBytes + len(a.key) + len(a.value) }

// An Item is a key and value as one member announced them.
type Item struct {
	Key, Value, MemberID string
}

func (a item) public() Item { return Item{Key: a.key, Value: a.value, MemberID: a.owner.id} }

// Proto returns the item as a message.
func (i Item) Proto() *pb.Item { return &pb.Item{Key: i.Key, Value: i.Value, MemberId: i.MemberID} }

// ItemCount counts an item once for each member that has it, retained ones included.
func (s *State) ItemCount() int { return s.items.Len() }

// Items yields the items whose keys have the prefix, by key and then member, from the place of
// the item "from" on. It includes retained items; see Offers.
func (s *State) Items(prefix string, from Item) iter.Seq[Item] {
	return func(yield func(Item) bool) {
		s.scanItems(prefix, from, func(it item) bool { return yield(it.public()) })
	}
}

func (s *State) scanItems(prefix string, from Item, yield func(item) bool) {
	if from.Key < prefix {
		from = Item{Key: prefix}
	}
	s.items.Ascend(item{from.Key, &newOwner(from.MemberID, "").blank}, func(it item) bool {
		return strings.HasPrefix(it.key, prefix) && yield(it)
	})
}

// nobody sorts before every owner.
var nobody = newOwner("", "")

// Serving yields the items with exactly this key whose members offer them, with those members.
func (s *State) Serving(key string) iter.Seq2[Item, *pb.Member] {
	return func(yield func(Item, *pb.Member) bool) {
		s.items.Ascend(item{key, &nobody.blank}, func(it item) bool {
			if it.key != key {
				return false
			}
			m := s.Member(it.owner.id)
			return !Offers(m) || yield(it.public(), m)
		})
	}
}

// ItemsOf yields one member's items whose keys have the prefix, in order of key from "from" on.
func (s *State) ItemsOf(id, prefix, from string) iter.Seq[Item] {
	return func(yield func(Item) bool) {
		record, _ := s.members.Get(id)
		if record.keys == nil {
			return
		}
		var hint btree.PathHint
		record.keys.Ascend(max(prefix, from), func(key string) bool {
			it, _ := s.items.GetHint(item{key, &record.owner.blank}, &hint)
			return strings.HasPrefix(key, prefix) && yield(it.public())
		})
	}
}

// Digest is the fingerprint by which a member restores its items. They must come in order of key.
func Digest(items iter.Seq[Item]) string {
	hash := sha256.New()
	var buf []byte
	for it := range items {
		buf = append(binary.BigEndian.AppendUint32(buf[:0], uint32(len(it.Key))), it.Key...)
		buf = append(binary.BigEndian.AppendUint32(buf, uint32(len(it.Value))), it.Value...)
		hash.Write(buf)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

func (s *State) changeItems(c *pb.ItemChange) {
	if c.MemberId == "" {
		s.loadItems(c.Put)
		return
	}
	record, ok := s.editItems(c.MemberId)
	if !ok {
		return
	}
	if c.Cleared {
		s.clearItems(&record)
		record.keys = new(btree.Set[string])
		s.members.Set(c.MemberId, record)
	}
	var hint btree.PathHint
	for _, key := range c.Drop {
		if old, had := s.items.DeleteHint(item{key, &record.owner.blank}, &hint); had {
			s.bytes -= old.bytes()
			record.keys.Delete(key)
		}
	}
	for _, put := range c.Put {
		it := record.item(put)
		old, had := s.items.SetHint(it, &hint)
		s.index(record, it, old, had)
	}
}

// loadItems adds a chunk of a reset. Its items mostly come in the order of both indexes, which
// makes adding one an append.
func (s *State) loadItems(items []*pb.Item) {
	records := map[string]memberRecord{}
	var record memberRecord
	for _, put := range items {
		if record.owner == nil || record.owner.id != put.MemberId {
			var ok bool
			if record, ok = records[put.MemberId]; !ok {
				if record, ok = s.editItems(put.MemberId); !ok {
					continue
				}
				records[put.MemberId] = record
			}
		}
		it := record.item(put)
		old, had := s.items.Load(it)
		s.index(record, it, old, had)
	}
}

func (s *State) index(record memberRecord, it, old item, replaced bool) {
	if s.bytes += it.bytes(); replaced {
		s.bytes -= old.bytes()
	} else {
		record.keys.Load(it.key)
	}
}

func (r memberRecord) item(put *pb.Item) item {
	if put.Value == "" {
		return item{put.Key, &r.owner.blank}
	}
	return item{put.Key, &holding{r.owner, put.Value}}
}

// editItems returns the member's record with keys that no frozen state shares.
func (s *State) editItems(id string) (memberRecord, bool) {
	record, ok := s.members.Get(id)
	switch {
	case !ok || record.keys != nil && record.generation == s.generation:
		return record, ok
	case record.keys == nil:
		record.keys, record.owner = new(btree.Set[string]), newOwner(record.member.Id, record.member.Group)
	default:
		record.keys = record.keys.Copy()
	}
	record.generation = s.generation
	s.members.Set(id, record)
	return record, true
}

// clearItems takes the member's items out of the index by key. The caller drops record.keys.
func (s *State) clearItems(record *memberRecord) {
	if record.keys == nil {
		return
	}
	var hint btree.PathHint
	record.keys.Scan(func(key string) bool {
		old, _ := s.items.DeleteHint(item{key, &record.owner.blank}, &hint)
		s.bytes -= old.bytes()
		return true
	})
}
