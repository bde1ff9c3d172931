// Package bootstrap turns address lists into Nodes, and decides whether a node with an empty
// directory founds a cluster, joins one or waits.
//
// It does no I/O: no name is resolved here, so a list may name hosts that do not exist yet.
package bootstrap

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	// UnknownID stands for a node whose id is not known.
	UnknownID int32 = -1
	// firstServerID is the id of the first bootstrap server; the next ones count down from it.
	firstServerID int32 = -2

	byteOrderMark = '\ufeff'
)

// A Node is a place to send requests. Its ID is a node id, or below -1 for a bootstrap server.
type Node struct {
	ID      int32
	Address string
}

// String returns "id@host:port".
func (n Node) String() string { return fmt.Sprintf("%d@%s", n.ID, n.Address) }

var (
	schemePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_+.-]*://`)
	namePattern   = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,253}$`)
	aroundAt      = regexp.MustCompile(`[ \t]*@[ \t]*`)
)

// ParseAddress checks one host:port and returns it clean: without the space around it, a
// "scheme://" before it or a "/" after it. An IPv6 host stands in brackets.
func ParseAddress(text string) (string, error) {
	text = strings.TrimFunc(text, isBlank)
	bare := strings.TrimSuffix(schemePattern.ReplaceAllString(text, ""), "/")
	host, portText, err := net.SplitHostPort(bare)
	if err != nil {
		if !strings.Contains(bare, "[") && strings.Count(bare, ":") > 1 {
			return "", fmt.Errorf("address %q has too many colons: put commas between addresses, and an IPv6 host in brackets, as in [::1]:7400", text)
		}
		return "", fmt.Errorf("address %q is not host:port, such as ctl-1:7400", text)
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return "", fmt.Errorf("address %q needs a port from 1 to 65535", text)
	}
	if host == "" {
		return "", fmt.Errorf("address %q has no host: write host:port, such as 127.0.0.1:%d", text, port)
	}
	if !validHost(host) {
		return "", fmt.Errorf("address %q has the host %q, which is neither a name nor an IP address", text, host)
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

func validHost(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Zone() == "" || namePattern.MatchString(ip.Zone())
	}
	return namePattern.MatchString(host)
}

// ParseAdvertised is ParseAddress for an address that other nodes are to dial, which a wildcard
// cannot be.
func ParseAdvertised(text string) (string, error) {
	address, err := ParseAddress(text)
	if err != nil {
		return "", err
	}
	host, _, _ := net.SplitHostPort(address)
	if ip, err := netip.ParseAddr(host); err == nil && ip.WithZone("").Unmap().IsUnspecified() {
		return "", fmt.Errorf("address %q is a wildcard, which other nodes cannot dial: advertise a name or an IP address of the node", address)
	}
	return address, nil
}

// ParseServers reads "host:port,..." into Nodes with the ids -2, -3, and so on. A repeated address
// counts once. A blank list gives no Nodes and no error.
func ParseServers(list string) ([]Node, error) {
	var nodes []Node
	for _, entry := range entries(list) {
		if _, address, found := strings.Cut(entry, "@"); found {
			return nil, fmt.Errorf("bootstrap server %q takes no node id: write only %q", entry, address)
		}
		address, err := ParseAddress(entry)
		if err != nil {
			return nil, err
		}
		if indexOfAddress(nodes, address) < 0 {
			nodes = append(nodes, Node{ID: firstServerID - int32(len(nodes)), Address: address})
		}
	}
	return nodes, nil
}

// ParseVoters reads "id@host:port,..." into Nodes, in the order given. A blank list gives no
// Nodes and no error.
func ParseVoters(list string) ([]Node, error) {
	var nodes []Node
	for _, entry := range entries(aroundAt.ReplaceAllString(list, "@")) {
		node, err := parseVoter(entry)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(nodes, func(n Node) bool { return n.ID == node.ID }) {
			return nil, fmt.Errorf("voter id %d is listed twice: give each voter its own id", node.ID)
		}
		if i := indexOfAddress(nodes, node.Address); i >= 0 {
			return nil, fmt.Errorf("voters %d and %d both have the address %s: give each voter its own", nodes[i].ID, node.ID, node.Address)
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func parseVoter(entry string) (Node, error) {
	idText, addressText, found := strings.Cut(entry, "@")
	if !found || strings.Contains(addressText, "@") {
		return Node{}, fmt.Errorf("voter %q is not id@host:port, such as 1@ctl-1:7400", entry)
	}
	id, err := strconv.ParseInt(idText, 10, 32)
	if err != nil || id < 0 {
		return Node{}, fmt.Errorf("voter %q needs a node id from 0 to 2147483647 before the @", entry)
	}
	address, err := ParseAdvertised(addressText)
	if err != nil {
		return Node{}, fmt.Errorf("voter %d: %w", id, err)
	}
	return Node{ID: int32(id), Address: address}, nil
}

// entries splits a list as people type it: at commas, spaces and line ends, with blanks dropped.
func entries(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || isBlank(r) })
}

func isBlank(r rune) bool { return r == byteOrderMark || unicode.IsSpace(r) }

func indexOfAddress(nodes []Node, address string) int {
	return slices.IndexFunc(nodes, func(n Node) bool { return strings.EqualFold(n.Address, address) })
}
