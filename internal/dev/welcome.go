package dev

import (
	"fmt"
	"os"
	"strings"

	"github.com/rollcall/rollcall/internal/output"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// welcome lists the children, and what to try next.
func (c *cluster) welcome(status *pb.GetStatusResponse) error {
	t := output.NewTable(c.out)
	t.Row(fmt.Sprintf("Cluster %s is up, and node %d leads.", status.ClusterId, status.LeaderId))
	t.Row("Data and logs are in " + c.DataDir)
	t.Row()
	if err := t.Flush(); err != nil {
		return err
	}

	t = output.NewTable(c.out, "PROCESS", "PID", "GRPC", "HTTP")
	for i, node := range c.nodes {
		t.Row(node.name, fmt.Sprint(node.cmd.Process.Pid), address(c.Port+i), "http://"+address(c.HTTPPort+i))
	}
	for _, member := range c.members {
		t.Row(member.name, fmt.Sprint(member.cmd.Process.Pid))
	}
	t.Row()
	if err := t.Flush(); err != nil {
		return err
	}

	fmt.Fprintf(c.out, "The dashboard is at http://%s/. In another terminal, try:\n\n", address(c.HTTPPort))
	if c.Port != DefaultPort {
		fmt.Fprintf(c.out, "  export ROLLCALL_BOOTSTRAP_SERVERS=%s\n", c.servers())
	}
	t = output.NewTable(c.out)
	try := func(why string, words ...string) { t.Row("  "+output.ShellLine(words...), "# "+why) }
	for _, suggestion := range [][2]string{
		{"status", "the quorum"},
		{"run --id me --group demo -- sleep 60", "make a program a member"},
		{"members", "who is alive"},
		{"watch", "changes as they happen"},
	} {
		try(suggestion[1], append([]string{os.Args[0]}, strings.Fields(suggestion[0])...)...)
	}
	if len(c.members) > 0 {
		try(c.members[0].name+" turns suspect at once, and dead after 5s", "kill", "-9", fmt.Sprint(c.members[0].cmd.Process.Pid))
	}
	if leader := int(status.LeaderId) - 1; c.Nodes >= 3 && leader >= 0 && leader < c.Nodes {
		try("another node takes the lead", "kill", "-9", fmt.Sprint(c.nodes[leader].cmd.Process.Pid))
	}
	t.Row()
	t.Row("Ctrl-C stops everything.")
	return t.Flush()
}
