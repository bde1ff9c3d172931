package raftnode

import (
	"runtime"
	"testing"
)

func benchmarkCallers(b *testing.B, call func() error) {
	b.Run("one caller", func(b *testing.B) {
		for b.Loop() {
			must(b, call())
		}
	})
	b.Run("256 callers", func(b *testing.B) {
		b.ReportAllocs()
		b.SetParallelism(max(1, 256/runtime.GOMAXPROCS(0)))
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				if err := call(); err != nil {
					b.Error(err)
				}
			}
		})
	})
}

func BenchmarkWrite(b *testing.B) {
	_, l := found(b, 3, defaultLeaderTimeout).leader()
	command, ctx := make([]byte, 128), b.Context()
	benchmarkCallers(b, func() error { _, err := l.Apply(ctx, command); return err })
}

func BenchmarkRead(b *testing.B) {
	c := found(b, 3, defaultLeaderTimeout)
	leader, _ := c.leader()
	for name, s := range map[string]*server{"leader": leader, "follower": c.others(leader)[0]} {
		b.Run(name, func(b *testing.B) {
			ctx := b.Context()
			benchmarkCallers(b, func() error { return s.ReadBarrier(ctx) })
		})
	}
}

// BenchmarkFailover times a leader's loss up to the next committed write.
func BenchmarkFailover(b *testing.B) {
	for name, fault := range map[string]func(*server){
		"crash":   func(s *server) { s.cancel(ErrClosed) },
		"silence": func(s *server) { s.c.isolate(s) },
	} {
		b.Run(name, func(b *testing.B) {
			c := found(b, 3, defaultLeaderTimeout)
			for i := 0; b.Loop(); i++ {
				old, _ := c.leader()
				fault(old)
				_, l := c.leader(old)
				write(b, l, 1, 128)
				b.StopTimer()
				old.kill()
				c.heal()
				old.start()
				agree(b, i+1, c.servers...)
				b.StartTimer()
			}
		})
	}
}
