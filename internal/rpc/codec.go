package rpc

import (
	"slices"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A Message is one of Rollcall's own, with the methods that vtprotobuf generates. They need no
// reflection, and do not check that text is UTF-8.
type Message interface {
	proto.Message
	SizeVT() int
	MarshalVT() ([]byte, error)
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVT([]byte) error
}

// Size returns the size of any message when it is encoded.
func Size(message any) int {
	if m, ok := message.(Message); ok {
		return m.SizeVT()
	}
	return proto.Size(message.(proto.Message))
}

// Append adds any message's encoding to buf.
func Append(buf []byte, message proto.Message) ([]byte, error) {
	m, ok := message.(Message)
	if !ok {
		return proto.MarshalOptions{}.MarshalAppend(buf, message)
	}
	size := m.SizeVT()
	buf = slices.Grow(buf, size)[:len(buf)+size]
	_, err := m.MarshalToSizedBufferVT(buf)
	return buf, err
}

// Decode replaces what the message holds.
//
// UnmarshalVT is not fit for what just anyone may send: it takes messages nested to any depth, and
// lets a map's entries overlap, so that a small message can fill the memory. So it gets only the
// most frequent requests, which have neither and whose handlers check their text, and the most
// frequent answers, which come from the caller's own cluster.
func Decode(encoded []byte, m proto.Message) error {
	switch m.(type) {
	case *pb.BatchRequest, *pb.AnnounceRequest, *pb.GetRoleRequest, *pb.GetMemberRequest, *pb.CheckTokenRequest,
		*pb.AnnounceResponse, *pb.RegisterResponse, *pb.SessionResponse, *pb.FetchResponse, *pb.Role, *pb.Member,
		*pb.ListMembersResponse, *pb.ListItemsResponse, *pb.ListRolesResponse:
		proto.Reset(m)
		return m.(Message).UnmarshalVT(encoded)
	}
	return decodeWarily(encoded, m)
}

// decodeWarily drops the fields that it cannot read. In the log, they would stop every voter.
func decodeWarily(encoded []byte, m proto.Message) error {
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, m)
}

// Whole is for RecvMsg. It has the message decoded into one block of memory that all its text and
// bytes share. That is faster, but whatever is kept of the message keeps the whole block.
type Whole struct {
	Message
	// Decode is the message's UnmarshalVTUnsafe. As a method of Message, it would be linked in for all.
	Decode func([]byte) error
}

var (
	// Codec is a faster one for gRPC, with the same wire format.
	Codec encoding.CodecV2 = codec{encoding.GetCodecV2(grpcproto.Name), false}
	// WaryCodec is for the streams of another cluster, whose answers get no more trust than requests.
	WaryCodec encoding.CodecV2 = codec{encoding.GetCodecV2(grpcproto.Name), true}
)

type codec struct {
	encoding.CodecV2
	wary bool
}

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	m, ok := message.(Message)
	if !ok {
		return c.CodecV2.Marshal(message)
	}
	size := m.SizeVT()
	if mem.IsBelowBufferPoolingThreshold(size) {
		encoded := make([]byte, size)
		_, err := m.MarshalToSizedBufferVT(encoded)
		return mem.BufferSlice{mem.SliceBuffer(encoded)}, err
	}
	pool := mem.DefaultBufferPool()
	encoded := pool.Get(size)
	_, err := m.MarshalToSizedBufferVT(*encoded)
	return mem.BufferSlice{mem.NewBuffer(encoded, pool)}, err
}

func (c codec) Unmarshal(data mem.BufferSlice, message any) error {
	if whole, ok := message.(Whole); ok && !c.wary {
		return whole.Decode(data.Materialize())
	}
	m, ok := message.(Message)
	if !ok {
		return c.CodecV2.Unmarshal(data, message)
	}
	encoded := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer encoded.Free()
	if c.wary {
		return decodeWarily(encoded.ReadOnlyData(), m)
	}
	return Decode(encoded.ReadOnlyData(), m)
}
