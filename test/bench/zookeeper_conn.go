package main

import (
	"context"
	"iter"
	"slices"

	"github.com/go-zookeeper/zk"
)

var anyone = zk.WorldACL(zk.PermAll)

type zookeeperConn struct{ *zk.Conn }

func (c zookeeperConn) close() { c.Close() }

func (c zookeeperConn) create(path, value string, flags int32) error {
	_, err := c.Create(path, []byte(value), flags, anyone)
	return err
}

func (c zookeeperConn) prepare(_ context.Context, set string) error { return c.create("/"+set, "", 0) }

func (c zookeeperConn) writer(ctx context.Context, o owner) (writeFunc, error) {
	key := o.key(0)
	return func(_ context.Context, value string) (int64, error) {
		stat, err := c.Set(key, []byte(value), -1)
		if err != nil {
			return 0, err
		}
		return stat.Mzxid, nil
	}, c.fill(ctx, o, []string{""})
}

// reader syncs before it reads, which is the nearest that ZooKeeper has to a linearizable read.
func (c zookeeperConn) reader(_ context.Context, o owner, value string) (readFunc, error) {
	path := o.path()
	return func(context.Context) (string, error) {
		if _, err := c.Sync(path); err != nil {
			return "", err
		}
		data, _, err := c.Get(path)
		return string(data), err
	}, c.create(path, value, 0)
}

// watch reads after each notice, which carries no value. The same read sets the next watch.
func (c zookeeperConn) watch(_ context.Context, o owner, seen func(string)) error {
	key := o.key(0)
	_, _, notice, err := c.GetW(key)
	if err != nil {
		return err
	}
	go func() {
		for (<-notice).Type == zk.EventNodeDataChanged {
			data, _, next, err := c.GetW(key)
			if err != nil {
				return
			}
			seen(string(data))
			notice = next
		}
	}()
	return nil
}

func (c zookeeperConn) fill(_ context.Context, o owner, values []string) error {
	creates := []any{&zk.CreateRequest{Path: o.path(), Acl: anyone}}
	for i, value := range values {
		creates = append(creates, &zk.CreateRequest{Path: o.key(i), Data: []byte(value), Acl: anyone})
	}
	_, err := c.Multi(creates...)
	return err
}

func (c zookeeperConn) load(_ context.Context, set string, owners int) (iter.Seq[string], error) {
	if _, err := c.Sync("/" + set); err != nil {
		return nil, err
	}
	values := make([][]string, owners)
	err := each(owners, zookeeperReads, func(n int) error {
		parent := owner{set, n}.path()
		names, _, err := c.Children(parent)
		slices.Sort(names)
		for _, name := range names {
			data, _, err := c.Get(parent + "/" + name)
			if err != nil {
				return err
			}
			values[n] = append(values[n], string(data))
		}
		return err
	})
	return slices.Values(slices.Concat(values...)), err
}

func (c zookeeperConn) join(_ context.Context, o owner) error {
	return c.create(o.path(), valueOf(o.n), zk.FlagEphemeral)
}

func (c zookeeperConn) members(_ context.Context, set string) (int, error) {
	_, stat, err := c.Exists("/" + set)
	if err != nil {
		return 0, err
	}
	return int(stat.NumChildren), nil
}

// watchMembers watches each member, which spares it a new listing of them all after each death.
func (c zookeeperConn) watchMembers(_ context.Context, set string, count int, told func(int, bool)) error {
	return each(count, setupWidth, func(n int) error {
		exists, _, notice, err := c.ExistsW(owner{set, n}.path())
		if err != nil {
			return err
		}
		go func() {
			if !exists || (<-notice).Type == zk.EventNodeDeleted {
				told(n, true)
			}
		}()
		return nil
	})
}
