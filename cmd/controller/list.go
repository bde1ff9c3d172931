package main

import (
	"cmp"
	"context"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/rollcall/rollcall/internal/output"
)

// pageSize is the largest page that a node gives.
const pageSize = 10_000

type page interface {
	proto.Message
	GetNextPageToken() string
}

// list writes all pages of a listing. It holds two at a time: the next is fetched while one is written.
// The request needs only its filters; the fields that every listing has are set here.
func list[R proto.Message, P page](s *session, call func(context.Context, R, ...grpc.CallOption) (P, error), request R,
	rows func(*output.Table, P), header ...string) error {
	set := func(name protoreflect.Name, value any) {
		m := request.ProtoReflect()
		m.Set(m.Descriptor().Fields().ByName(name), protoreflect.ValueOf(value))
	}
	set("page_size", int32(pageSize))
	if set("stale", s.stale); s.link != "" {
		set("link", s.link)
	}
	p, err := call(s.ctx, request)
	if err != nil {
		return err
	}
	s.noteAge(p)
	table, json := output.NewTable(os.Stdout, header...), output.NewJSONList(os.Stdout)
	write := func(p P, last bool) error {
		if s.json {
			return json.Page(p, last)
		}
		rows(table, p)
		return table.Flush()
	}
	for p.GetNextPageToken() != "" {
		written := make(chan error)
		go func(p P) { written <- write(p, false) }(p)
		set("page_token", p.GetNextPageToken())
		p, err = call(s.ctx, request)
		if err := cmp.Or(<-written, err); err != nil {
			return err
		}
	}
	return write(p, true)
}
