package rpc

import (
	"bytes"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	_ "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// requestTypes returns the request of every RPC, the nodes' own included.
func requestTypes() (types []protoreflect.MessageType) {
	for _, name := range []protoreflect.FullName{"rollcall.v1.Cluster", "rollcall.v1.Members", "rollcall.v1.Admin", "rollcall.peer.v1.Quorum", "rollcall.peer.v1.Raft"} {
		service, _ := protoregistry.GlobalFiles.FindDescriptorByName(name)
		methods := service.(protoreflect.ServiceDescriptor).Methods()
		for i := range methods.Len() {
			request, _ := protoregistry.GlobalTypes.FindMessageByName(methods.Get(i).Input().FullName())
			types = append(types, request)
		}
	}
	return types
}

func isFlat(m protoreflect.MessageDescriptor, depth int) bool {
	for i := range m.Fields().Len() {
		if field := m.Fields().Get(i); field.IsMap() || field.Message() != nil && (depth > 8 || !isFlat(field.Message(), depth+1)) {
			return false
		}
	}
	return true
}

func TestOnlyRequestsWithNoMapAndNoNestingGetTheFastDecoder(t *testing.T) {
	unknown, fast := protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1), 0
	for _, request := range requestTypes() {
		m := request.New()
		if err := Decode(unknown, m.Interface()); err != nil {
			t.Fatal(err)
		}
		if len(m.GetUnknown()) == 0 { // Only the fast one keeps the field.
			continue
		}
		if fast++; !isFlat(m.Descriptor(), 0) {
			t.Errorf("%s gets it", m.Descriptor().FullName())
		}
	}
	if fast == 0 {
		t.Error("no request gets it")
	}
}

// overlapping returns entries of a map whose keys each claim all that follows.
func overlapping(field protowire.Number, size int) (wire []byte) {
	for i := 0; len(wire) < size; i++ {
		wire = protowire.AppendBytes(protowire.AppendTag(wire, field, protowire.BytesType), protowire.AppendVarint([]byte{0x0a}, uint64(size-i)))
	}
	return protowire.AppendBytes(protowire.AppendTag(wire, 1, protowire.BytesType), bytes.Repeat([]byte("x"), size))
}

func FuzzARequestIsNoLargerDecodedAndCanBeReadFromTheLog(f *testing.F) {
	f.Add(overlapping(4, 2<<10))
	f.Add(overlapping(5, 2<<10))
	f.Add(protowire.AppendBytes(protowire.AppendTag(nil, 2, protowire.BytesType), nil))
	types := requestTypes()
	f.Fuzz(func(t *testing.T, wire []byte) {
		for _, request := range types {
			m := request.New().Interface().(Message)
			if Decode(wire, m) != nil {
				continue
			}
			// A negative number, or an entry without its key and value, grows a few times over.
			stored, err := m.MarshalVT()
			if err == nil {
				err = request.New().Interface().(Message).UnmarshalVT(stored)
			}
			if err != nil || len(stored) > 4*len(wire) {
				t.Fatalf("as a %s, %d bytes become %d: %v", request.Descriptor().Name(), len(wire), len(stored), err)
			}
		}
	})
}

func TestAnotherClustersPageIsMadeFitForTheLogOrRefused(t *testing.T) {
	within := func(field protowire.Number, inner []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), inner)
	}
	decode := func(member []byte) (*pb.FetchResponse, error) {
		page := new(pb.FetchResponse)
		return page, WaryCodec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(within(4, within(4, member)))}, Whole{page, page.UnmarshalVTUnsafe})
	}
	page, err := decode(append(within(1, []byte("m")), within(9, nil)...)) // The epoch is no number.
	if want := (&pb.FetchResponse{Changes: []*pb.Change{{Members: []*pb.Member{{Id: "m"}}}}}); err != nil || !proto.Equal(page, want) {
		t.Errorf("got %v, %v", page, err)
	}
	for what, member := range map[string][]byte{"text that is not UTF-8": within(1, []byte("\xff")), "overlapping labels": overlapping(4, 2<<10)} {
		if _, err := decode(member); err == nil {
			t.Errorf("%s was accepted", what)
		}
	}
}
