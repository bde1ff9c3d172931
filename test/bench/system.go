package main

import (
	"context"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"
)

const (
	rollcallName  = "rollcall"
	etcdName      = "etcd"
	zookeeperName = "zookeeper"

	valueBytes = 128
)

var systems = map[string]system{rollcallName: rollcall{}, etcdName: etcd{}, zookeeperName: zookeeper{}}

// A contender is a system with its default timers, or with short ones.
type contender struct {
	System string
	Tuned  bool
}

var contenders = []contender{{rollcallName, false}, {etcdName, false}, {zookeeperName, false}, {etcdName, true}, {zookeeperName, true}}

func (c contender) peer() bool { return c.System != rollcallName }

func (c contender) String() string {
	if c.Tuned {
		return c.System + "-tuned"
	}
	return c.System
}

// A system adapts one product to the measures.
type system interface {
	// version fails, with the remedy, if the system cannot be run.
	version(o options) (string, error)
	// command prepares a node's directory, and returns its command line.
	command(c *cluster, n *node) ([]string, error)
	// leads fails unless the node serves.
	leads(ctx context.Context, n *node) (bool, error)
	// beats counts the beats that the leader has answered for the host's members.
	beats(ctx context.Context, leader *node, h *host) (float64, error)
	// quickTimeout is the session timeout with which a failure is noticed soonest; 0 is the default.
	quickTimeout(tuned bool) time.Duration
	// beating gives the terms on which a member beats once a second.
	beating() terms
	// dial returns a new client, which lasts until it is closed or ctx ends.
	dial(ctx context.Context, to target) (conn, error)
}

// A target says how to reach a cluster.
type target struct {
	// Addresses has the leader first. A peer's client connects to the first that it can.
	Addresses []string
	// Terms are those of the client's members.
	Terms terms
	// Eager has a peer's client reconnect with next to no pause.
	Eager bool
	// via and leaderHTTP are for Rollcall's plain interfaces.
	via        via
	leaderHTTP string
}

// terms are a member's session timeout and beat interval. Zero leaves either to the system.
type terms struct{ Timeout, Beat time.Duration }

type via int

const (
	viaClient via = iota
	viaGRPC
	viaHTTP
)

// A conn is one client. Each method but close is safe for concurrent use.
type conn interface {
	// prepare makes a set ready for use.
	prepare(ctx context.Context, set string) error
	// writer returns a function that durably replaces the owner's one item.
	writer(ctx context.Context, o owner) (writeFunc, error)
	// reader stores the value, and returns a function that reads it linearizably.
	reader(ctx context.Context, o owner, value string) (readFunc, error)
	// watch calls seen with each new value of the owner's item, from its return until ctx ends.
	watch(ctx context.Context, o owner, seen func(value string)) error
	// fill gives the owner an item for each value, in batches.
	fill(ctx context.Context, o owner, values []string) error
	// load copies the items of a set's first owners into memory, and returns their values in order.
	load(ctx context.Context, set string, owners int) (iter.Seq[string], error)
	// join registers a member, and keeps it alive.
	join(ctx context.Context, o owner) error
	// members counts a set's living members.
	members(ctx context.Context, set string) (int, error)
	// watchMembers calls told when one of the set's first members is suspect or dead, until ctx ends.
	watchMembers(ctx context.Context, set string, count int, told func(n int, dead bool)) error
	close()
}

type (
	// A writeFunc returns the position that the system gave the write in its order.
	writeFunc func(ctx context.Context, value string) (revision int64, err error)
	readFunc  func(ctx context.Context) (string, error)
)

// An owner is the nth writer or member of a set. Each step has sets of its own.
type owner struct {
	set string
	n   int
}

func (o owner) id() string          { return fmt.Sprintf("%s-%06d", o.set, o.n) }
func (o owner) path() string        { return "/" + o.set + "/" + o.id() }
func (o owner) key(item int) string { return fmt.Sprintf("%s/%04d", o.path(), item) }

// ownerNumber undoes id and path.
func ownerNumber(name string) int {
	n, _ := strconv.Atoi(name[strings.LastIndexByte(name, '-')+1:])
	return n
}

var padding = strings.Repeat("v", valueBytes)

// valueOf returns a value of valueBytes that no other number has.
func valueOf(n int) string {
	digits := strconv.Itoa(n)
	return digits + padding[len(digits):]
}
