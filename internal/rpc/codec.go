package rpc

import (
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// A Message is one of Rollcall's own, with the methods that vtprotobuf generates. They need no
// reflection. They also check neither that text is UTF-8 nor how deeply messages nest: so handlers
// check their text, no request can nest, and a link reads its upstream with StandardCodec.
type Message interface {
	proto.Message
	SizeVT() int
	MarshalVT() ([]byte, error)
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVT([]byte) error
}

// Whole is for RecvMsg. It has the message decoded into one block of memory that all its text and
// bytes share. That is faster, but whatever is kept of the message keeps the whole block.
type Whole struct {
	Message
	// Decode is the message's UnmarshalVTUnsafe. As a method of Message, it would be linked in for all.
	Decode func([]byte) error
}

// Size returns the size of any message when it is encoded.
func Size(message any) int {
	if m, ok := message.(Message); ok {
		return m.SizeVT()
	}
	return proto.Size(message.(proto.Message))
}

var (
	// StandardCodec is gRPC's own for protobuf.
	StandardCodec = encoding.GetCodecV2(grpcproto.Name)
	// Codec has the same wire format, and is faster for a Message.
	Codec encoding.CodecV2 = codec{StandardCodec}
)

type codec struct{ encoding.CodecV2 }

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
	switch m := message.(type) {
	case Whole:
		return m.Decode(data.Materialize())
	case Message:
		encoded := data.MaterializeToBuffer(mem.DefaultBufferPool())
		defer encoded.Free()
		return Decode(encoded.ReadOnlyData(), m)
	}
	return c.CodecV2.Unmarshal(data, message)
}

// Decode replaces what the message holds.
func Decode(encoded []byte, m Message) error {
	proto.Reset(m)
	return m.UnmarshalVT(encoded)
}
