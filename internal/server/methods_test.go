package server

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/rollcall/rollcall/internal/auth"
	"github.com/rollcall/rollcall/internal/rpc"
)

func TestEveryRPCHasARuleOfAccess(t *testing.T) {
	least := map[protoreflect.Name]auth.Level{"Health": auth.Anyone, "Members": auth.Member, "Quorum": auth.Node, "Raft": auth.Node}
	found := 0
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				name := fmt.Sprintf("/%s/%s", service.FullName(), service.Methods().Get(j).Name())
				p, want := policies[name], auth.Reader
				if level, special := least[service.Name()]; special {
					want = level
				} else if method := service.Methods().Get(j); !method.IsStreamingServer() && rpc.Writes(name) {
					want = auth.Admin
				}
				if found++; p.needs < want {
					t.Errorf("the row of policies for %s is missing, or needs %s access and not %s or more", name, p.needs, want)
				}
			}
		}
		return true
	})
	for name := range policies {
		if strings.HasPrefix(name, "/rollcall.") || strings.HasPrefix(name, "/grpc.") {
			found--
		}
	}
	if found < 0 {
		t.Errorf("%d rows are for no RPC", -found)
	}
}
