//go:build linux

package jepsen

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rollcall/rollcall/test/harness"
)

// lossPercent of a lossy link's packets are dropped.
const lossPercent = 15

var packetCount = regexp.MustCompile(`packets (\d+)`)

// namespaces puts each node in a network namespace, linked to the test's own, which routes and
// filters. The N-th node is 10.77.N.2, and each client has a source address in 10.77.0.0/24. The namespaces
// have no names and no way out, and go with their processes.
type namespaces struct {
	t      *testing.T
	housed int

	mu        sync.Mutex
	addresses map[string]string
	tables    int
}

func newNamespaces(t *testing.T) *namespaces {
	links, err := net.Interfaces()
	harness.Must(t, err)
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 {
			t.Fatalf("%s is up, so this is not a new network namespace; use \"make jepsen NETNS=true\"", link.Name)
		}
	}
	n := &namespaces{t: t, addresses: map[string]string{harness.Anyone: "10.77.0.0/16"}}
	n.command("link set lo up\naddress add 10.77.0.1/24 dev lo", "ip", "-batch", "-")
	harness.Must(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
	return n
}

func (n *namespaces) command(input string, args ...string) string {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin = strings.NewReader(input + "\n")
	out, err := cmd.CombinedOutput()
	if err != nil {
		n.t.Errorf("%s with %q: %v: %s", args, input, err, out)
	}
	return string(out)
}

// house gives a node its namespace, which a process of its own holds across restarts.
func (n *namespaces) house(node *harness.Node) {
	holder := harness.Start(n.t, harness.Command{Name: "host-of-" + node.Name, Args: []string{"unshare", "--net", "sh", "-c", "echo ready; exec sleep infinity"}})
	holder.AwaitOutput("ready")
	node.Wrapper = []string{"nsenter", "--net", "--target", strconv.Itoa(holder.PID())}
	n.housed++
	subnet := fmt.Sprintf("10.77.%d", n.housed)
	n.command(fmt.Sprintf("link add %s type veth peer name eth0 netns %d\naddress add %s.1/24 dev %[1]s\nlink set %[1]s up", node.Name, holder.PID(), subnet), "ip", "-batch", "-")
	n.command(fmt.Sprintf("link set lo up\naddress add %s.2/24 dev eth0\nlink set eth0 up\nroute add 10.77.0.0/16 via %[1]s.1", subnet), append(node.Wrapper, "ip", "-batch", "-")...)
	n.addresses[node.Name] = subnet + ".2"
	node.Listen, node.Address = subnet+".2:7400", subnet+".2:7400"
	node.Flags = append(node.Flags, "--insecure")
}

func (n *namespaces) Dialer(name string) dialer {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.addresses[name] = fmt.Sprint("10.77.0.", len(n.addresses))
	d := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(n.addresses[name])}}
	return func(ctx context.Context, address string) (net.Conn, error) { return d.DialContext(ctx, "tcp", address) }
}

func (n *namespaces) impose(rules []rule) (hits func() int64, lift func()) {
	actions := map[effect]string{
		drop: "counter drop", dropOneWay: "counter drop", reset: "meta l4proto tcp tcp flags & rst == 0 counter reject with tcp reset",
		lose: fmt.Sprintf("numgen random mod 100 < %d counter drop", lossPercent),
	}
	n.mu.Lock()
	n.tables++
	table, lines := fmt.Sprint("ip fault", n.tables), ""
	for _, r := range rules {
		from, to := n.addresses[r.from], n.addresses[r.to]
		lines += fmt.Sprintf("ip saddr %s ip daddr %s %s\n", from, to, actions[r.effect])
		if r.effect != dropOneWay {
			lines += fmt.Sprintf("ip saddr %s ip daddr %s %s\n", to, from, actions[r.effect])
		}
	}
	n.mu.Unlock()
	script := fmt.Sprintf("table %s {\nchain links {\n%s}\n", table, lines)
	for _, hook := range []string{"input", "forward", "output"} {
		script += fmt.Sprintf("chain %s {\ntype filter hook %[1]s priority 0\njump links\n}\n", hook)
	}
	n.command(script+"}", "nft", "-f", "-")
	hits = func() (sum int64) {
		for _, match := range packetCount.FindAllStringSubmatch(n.command("list table "+table, "nft", "-f", "-"), -1) {
			count, _ := strconv.ParseInt(match[1], 10, 64) // The pattern admits only digits.
			sum += count
		}
		return sum
	}
	return hits, func() { n.command("delete table "+table, "nft", "-f", "-") }
}
