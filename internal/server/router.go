package server

import (
	"cmp"
	"context"
	"fmt"
	"path"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/leader"
	"github.com/rollcall/rollcall/internal/metrics"
	"github.com/rollcall/rollcall/internal/rpc"
)

// A router runs every call of the node's services, whichever way it came.
type router struct {
	node    *node
	methods map[string]*method
	workers *workers
}

// A method is a unary RPC that has a policy.
type method struct {
	policy
	name, short       string
	request, response protoreflect.MessageType
	handler           grpc.UnaryHandler
	counters          metrics.Method
}

func newRouter(n *node) *router {
	return &router{node: n, methods: map[string]*method{}, workers: newWorkers()}
}

func (r *router) close() { r.workers.close() }

type registrar func(*grpc.ServiceDesc, any)

func (f registrar) RegisterService(desc *grpc.ServiceDesc, service any) { f(desc, service) }

// registrar registers services both with the router and with a gRPC server.
func (r *router) registrar(server *grpc.Server) grpc.ServiceRegistrar {
	return registrar(func(desc *grpc.ServiceDesc, service any) {
		server.RegisterService(r.guarded(desc), service)
		for _, m := range desc.Methods {
			name := "/" + desc.ServiceName + "/" + m.MethodName
			if p, routed := policies[name]; routed && !p.direct {
				row := &method{policy: p, name: name, short: m.MethodName, response: responseType(desc.ServiceName + "." + m.MethodName), counters: r.node.metrics.Method(m.MethodName)}
				row.request, row.handler = unwrap(m.Handler, service)
				r.methods[name] = row
			}
		}
	})
}

// unwrap returns the type of request that a generated handler decodes, and the function that it
// then gives to an interceptor.
func unwrap(generated grpc.MethodHandler, service any) (request protoreflect.MessageType, handler grpc.UnaryHandler) {
	_, _ = generated(service, context.Background(), func(any) error { return nil }, // Neither function fails.
		func(_ context.Context, in any, _ *grpc.UnaryServerInfo, inner grpc.UnaryHandler) (any, error) {
			request, handler = in.(proto.Message).ProtoReflect().Type(), inner
			return nil, nil
		})
	return request, handler
}

func responseType(method string) protoreflect.MessageType {
	desc, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(method))
	if err == nil {
		var response protoreflect.MessageType
		if response, err = protoregistry.GlobalTypes.FindMessageByName(desc.(protoreflect.MethodDescriptor).Output().FullName()); err == nil {
			return response
		}
	}
	panic(fmt.Sprintf("server: the generated code for %s is not linked in: %v", method, err))
}

// admit checks what a call or stream says of itself in its headers.
func (r *router) admit(ctx context.Context) error {
	wanted, ours := metadata.ValueFromIncomingContext(ctx, rpc.ClusterIDHeader), r.node.role.Load().ClusterID
	switch {
	case len(wanted) == 0 || wanted[0] == "" || wanted[0] == ours:
		return nil
	case ours == "":
		return r.node.noQuorum()
	}
	return fault.WrongCluster.Errorf("this node belongs to cluster %s, not %q; check the address and the cluster id", ours, wanted[0])
}

func (r *router) interceptUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	m := r.methods[info.FullMethod]
	if m == nil {
		return handler(ctx, request)
	}
	return r.call(ctx, m, request)
}

// call runs a unary call that came by itself, and not in a Batch.
func (r *router) call(ctx context.Context, m *method, request any) (any, error) {
	v, bytes := visitOf(ctx), rpc.Size(request)
	if err := cmp.Or(r.admit(ctx), rpc.CheckSize(bytes)); err != nil {
		return nil, err
	}
	p := m.policy
	p.vital = p.vital || v.vital
	ticket, refusal := r.node.door.ticketFor(p, bytes, false)
	if refusal != nil {
		return nil, r.node.refuse(refusal)
	}
	defer ticket.give()
	ctx, cancel := r.node.boundCall(ctx, m, bytes)
	defer cancel()
	return r.serve(ctx, v, m, request)
}

func (r *router) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if err := r.admit(stream.Context()); err != nil {
		return err
	}
	defer r.node.metrics.OpenStream(path.Base(info.FullMethod))()
	return handler(service, stream)
}

// explain returns an error as the caller should see it.
func (n *node) explain(err error) error {
	if err == nil {
		return nil
	}
	explained := *leader.Fault(err)
	if explained.Leader == nil {
		explained.Leader = n.role.Load().Leader
	}
	return &explained
}

func (r *router) find(name string) (*method, error) {
	if m := r.methods[name]; m != nil {
		return m, nil
	}
	return nil, fault.Invalid.Errorf("%q is not a unary method of this release", name)
}

// Invoke runs a unary call for the visit that the context belongs to. The two messages come to share
// their contents with the node, and must not be modified.
func (r *router) Invoke(ctx context.Context, name string, request, response any, _ ...grpc.CallOption) error {
	m, err := r.find(name)
	if err != nil {
		return err
	}
	result, err := r.call(ctx, m, request)
	if err != nil {
		return err
	}
	return share(result, response)
}

// NewStream completes grpc.ClientConnInterface. Streams need a real connection.
func (r *router) NewStream(_ context.Context, _ *grpc.StreamDesc, name string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, fault.Invalid.Errorf("%s is a stream, and is served only over gRPC", name)
}

// share is a shallow copy.
func share(from, into any) error {
	source, target := from.(proto.Message).ProtoReflect(), into.(proto.Message).ProtoReflect()
	if source.Descriptor() != target.Descriptor() {
		return fault.Internal.Errorf("a %s was given for a %s", source.Descriptor().Name(), target.Descriptor().Name())
	}
	source.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		target.Set(field, value)
		return true
	})
	return nil
}
