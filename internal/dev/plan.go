// Package dev runs a cluster to try things on: nodes and sample members, each a child process on
// loopback that the user may kill. No child outlives it, even if it is killed itself.
package dev

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// The first node's ports, and so the addresses at which client commands look by default.
const (
	DefaultPort     = 7400
	DefaultHTTPPort = 7480
	DefaultServers  = "127.0.0.1:7400,127.0.0.1:7401,127.0.0.1:7402"
)

// LifelineFlag must make this program stop when its stdin ends, which for a child is when dev does.
const LifelineFlag = "stop-with-stdin"

const (
	maxNodes   = 9
	maxMembers = 500
	maxPort    = 65535
)

// Options describe the cluster. Errors name them by their flags.
type Options struct {
	Nodes, Members int
	// DataDir is kept. If it is empty, a temporary directory is used and removed.
	DataDir        string
	Port, HTTPPort int
}

// Validate refuses numbers out of range.
func (o Options) Validate() error {
	switch {
	case o.Nodes < 1 || o.Nodes > maxNodes:
		return fmt.Errorf("--nodes is %d; it must be from 1 to %d", o.Nodes, maxNodes)
	case o.Members < 0 || o.Members > maxMembers:
		return fmt.Errorf("--members is %d; each is a process, so it must be from 0 to %d", o.Members, maxMembers)
	case min(o.Port, o.HTTPPort) < 1 || max(o.Port, o.HTTPPort) > maxPort-o.Nodes+1:
		return fmt.Errorf("--port and --http-port must be from 1 to %d", maxPort-o.Nodes+1)
	case max(o.Port-o.HTTPPort, o.HTTPPort-o.Port) < o.Nodes:
		return fmt.Errorf("--port and --http-port must be at least %d apart, since each node takes the next port", o.Nodes)
	}
	return nil
}

func address(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

func nodeDir(dataDir string, id int) string {
	return filepath.Join(dataDir, fmt.Sprintf("node-%d", id))
}

func (o Options) servers() string {
	addresses := make([]string, o.Nodes)
	for i := range addresses {
		addresses[i] = address(o.Port + i)
	}
	return strings.Join(addresses, ",")
}

func (o Options) planNodes() []*child {
	voters := make([]string, o.Nodes)
	for i := range voters {
		voters[i] = fmt.Sprintf("%d@%s", i+1, address(o.Port+i))
	}
	nodes := make([]*child, o.Nodes)
	for i := range nodes {
		dir := nodeDir(o.DataDir, i+1)
		nodes[i] = &child{name: fmt.Sprintf("node %d", i+1), log: dir + ".log", args: []string{
			"serve", "--node-id", fmt.Sprint(i + 1), "--data-dir", dir,
			"--listen", address(o.Port + i), "--http-listen", address(o.HTTPPort + i), "--voters", strings.Join(voters, ",")}}
	}
	return nodes
}

// samples are the groups over which the sample members are dealt.
var samples = []struct {
	group, role string
	port        int
	hasItems    bool
}{
	{group: "store", role: "compactor", port: 9000, hasItems: true},
	{group: "web", port: 8080},
	{group: "worker", role: "scheduler", port: 9100},
}

// planMembers also writes the members' files of items. Their addresses are from a range that is
// reserved for examples, since nothing listens there.
func (o Options) planMembers() ([]*child, error) {
	members := make([]*child, o.Members)
	for i := range members {
		sample, n := samples[i%len(samples)], i/len(samples)+1
		id := fmt.Sprintf("%s-%d", sample.group, n)
		args := []string{"run", "--id", id, "--group", sample.group, "--address", fmt.Sprintf("192.0.2.%d:%d", n, sample.port),
			"--label", fmt.Sprintf("zone=%c", 'a'+(n-1)%3), "--label", "version=1.4.2", "--bootstrap-servers", o.servers()}
		if sample.role != "" {
			args = append(args, "--role", sample.role)
		}
		if sample.hasItems {
			// Each store also has a copy of the next one's shard.
			path := filepath.Join(o.DataDir, id+".items")
			if err := os.WriteFile(path, fmt.Appendf(nil, "shard/%d\thot\nshard/%d\tcold\n", n, n+1), 0o600); err != nil {
				return nil, err
			}
			args = append(args, "--items", path)
		}
		members[i] = &child{name: id, log: filepath.Join(o.DataDir, id+".log"), args: args}
	}
	return members, nil
}
