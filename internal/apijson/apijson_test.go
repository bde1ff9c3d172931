package apijson

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A filler sets about two thirds of a message's fields to awkward values.
type filler struct{ *rand.Rand }

func oneOf[T any](f filler, values ...T) T { return values[f.IntN(len(values))] }

func (f filler) fill(m protoreflect.Message, depth int) {
	span := time.Duration(f.Int64N(4e18)-2e18) / oneOf[time.Duration](f, 1, 1e6, 1e10)
	span = span.Truncate(oneOf(f, 1, time.Microsecond, time.Millisecond, time.Second))
	switch known := m.Interface().(type) {
	case *timestamppb.Timestamp:
		proto.Merge(known, timestamppb.New(time.Unix(0, int64(span))))
		return
	case *durationpb.Duration:
		proto.Merge(known, durationpb.New(span))
		return
	}
	for i := range m.Descriptor().Fields().Len() {
		switch d := m.Descriptor().Fields().Get(i); {
		case depth == 0 || f.IntN(3) == 0:
		case d.IsMap():
			for entries := m.Mutable(d).Map(); f.IntN(4) > 0; {
				entries.Set(f.value(d.MapKey(), protoreflect.Value{}, 0).MapKey(), f.value(d.MapValue(), entries.NewValue(), depth))
			}
		case d.IsList():
			for list := m.Mutable(d).List(); f.IntN(2) > 0; {
				list.Append(f.value(d, list.NewElement(), depth))
			}
		default:
			m.Set(d, f.value(d, m.NewField(d), depth))
		}
	}
}

func (f filler) value(d protoreflect.FieldDescriptor, blank protoreflect.Value, depth int) protoreflect.Value {
	number, text := oneOf(f, 0, 1, -1, math.MinInt64, f.Int64()), ""
	for f.IntN(4) > 0 {
		text += oneOf(f, "a", ",", "<", "é", "倉", "🗄", "\u2028", "\uFFFD", string(rune(f.IntN(128))), `"`, `\`, "\n")
	}
	if d.Message() != nil {
		f.fill(blank.Message(), depth-1)
		return blank
	}
	return protoreflect.ValueOf(map[protoreflect.Kind]any{
		protoreflect.StringKind: text, protoreflect.BytesKind: []byte(text), protoreflect.BoolKind: number > 0,
		protoreflect.Int32Kind: int32(number), protoreflect.Uint32Kind: uint32(number),
		protoreflect.Int64Kind: number, protoreflect.Uint64Kind: uint64(number),
		protoreflect.EnumKind: protoreflect.EnumNumber(f.IntN(20) - 1),
	}[d.Kind()])
}

func TestEveryMessageOfTheAPIIsWrittenAsProtojsonWritesIt(t *testing.T) {
	f, types := filler{rand.New(rand.NewPCG(1, 2))}, 0
	protoregistry.GlobalTypes.RangeMessages(func(kind protoreflect.MessageType) bool {
		if kind.Descriptor().ParentFile().Package() != "rollcall.v1" {
			return true
		}
		types++
		for round := range 50 {
			m := kind.New()
			f.fill(m, round%5)
			spaced, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(m.Interface())
			want := bytes.NewBufferString("before,")
			if err != nil || json.Compact(want, spaced) != nil {
				t.Fatal(err, spaced)
			}
			if got := Append([]byte("before,"), m.Interface()); !bytes.Equal(got, want.Bytes()) {
				t.Fatalf("%s:\ngot  %s\nwant %s", kind.Descriptor().Name(), got, want)
			}
		}
		return true
	})
	if types < 50 {
		t.Errorf("only %d types were found", types)
	}
}

func TestWhatProtojsonRefusesIsStillJSON(t *testing.T) {
	got := Append(nil, &pb.ListItemsResponse{Items: []*pb.Item{{Key: "a\xffb"}, nil}})
	if want := "[{\"key\":\"a\uFFFDb\",\"value\":\"\",\"memberId\":\"\"},{\"key\":\"\","; !json.Valid(got) || !bytes.Contains(got, []byte(want)) {
		t.Errorf("got %s", got)
	}
}

func TestAListingAllocatesNothingForEachEntry(t *testing.T) {
	page := new(pb.ListMembersResponse)
	for range 1000 {
		page.Members = append(page.Members, &pb.Member{Id: "a", Labels: map[string]string{"zone": "b"}, LastHeard: timestamppb.Now(), SessionTimeout: durationpb.New(time.Second)})
	}
	if allocations := testing.AllocsPerRun(5, func() { Append(nil, page) }); allocations > 50 {
		t.Errorf("%v allocations for 1,000 members", allocations)
	}
}
