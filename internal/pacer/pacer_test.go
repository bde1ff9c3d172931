package pacer

import (
	"slices"
	"testing"
)

const mib = 1 << 20

func TestHeadroom(t *testing.T) {
	for _, c := range []struct {
		name                  string
		live, allocated, want uint64
	}{
		{"idle and small", 2 * mib, 0, mib},
		{"steady and small", 20 * mib, mib, 9 * mib},
		{"busy and small", 20 * mib, 500 * mib, 80 * mib},
		{"idle and large", 1000 * mib, 0, 100 * mib},
		{"steady and large", 1000 * mib, mib, 254 * mib},
		{"busy and large", 1000 * mib, 500 * mib, 300 * mib},
	} {
		if got := headroom(c.live, c.allocated); got != c.want {
			t.Errorf("%s: got %d MiB, want %d", c.name, got/mib, c.want/mib)
		}
	}
}

func TestGarbageGoesBackAfterABurstAndNotTooOften(t *testing.T) {
	busy, quiet := []uint64{80 * mib}, slices.Repeat([]uint64{mib}, 9)
	for _, c := range []struct {
		name      string
		headrooms []uint64
		want      []int
	}{
		{"always quiet", slices.Repeat(quiet, 20), nil},
		{"always busy", slices.Repeat(busy, 200), nil},
		{"short pauses", slices.Repeat(slices.Concat(busy, quiet[:calmIntervals-1]), 50), nil},
		{"one burst", slices.Concat(busy, slices.Repeat(quiet, 20)), []int{3}},
		{"a burst every two seconds", slices.Repeat(slices.Concat(busy, quiet), 11), []int{3, 53, 103}},
	} {
		var b burst
		var got []int
		for i, room := range c.headrooms {
			if b.over(room) {
				got = append(got, i)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: given back at intervals %v, want %v", c.name, got, c.want)
		}
	}
}
