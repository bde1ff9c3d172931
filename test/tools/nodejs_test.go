//go:build linux && tools

package tools

import (
	"testing"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

func TestNodeJSJoinsAndWatchesFromTheProtoFiles(t *testing.T) {
	const example = checkout + "/examples/node"
	runIn(t, example, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
	runIn(t, example, "npm", "run", "lint")

	c := harness.New(t, harness.Options{Flags: []string{"--session-timeout", "3s"}})
	js := c.Start(harness.Command{Name: "js", Args: []string{"node", example + "/member.js", "js-1", c.Running(c.Leader())[0].Address}})
	js.AwaitOutput("js-1 MEMBER_STATE_ALIVE")

	// A member that joined later dies of silence, so the first has lived by its beats.
	other := c.Client("go")
	_, err := other.Join(t.Context(), client.Member{ID: "go-1", Group: "web"})
	harness.Must(t, err)
	js.AwaitOutput("go-1 MEMBER_STATE_ALIVE")
	other.Close()
	js.AwaitOutput("go-1 MEMBER_STATE_DEAD")
	member, err := c.Node(1).Cluster().GetMember(t.Context(), &pb.GetMemberRequest{Id: "js-1"})
	if err != nil || member.State == pb.MemberState_MEMBER_STATE_DEAD {
		t.Errorf("the member is %v, %v", member, err)
	}
}
