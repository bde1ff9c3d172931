package pacer

import "testing"

func TestPercent(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		name            string
		live, allocated uint64
		want            int
	}{
		{"idle and small", 2 * mib, 0, 100},
		{"busy and small", 20 * mib, 500 * mib, 400},
		{"idle and large", 1000 * mib, 0, 30},
		{"busy and large", 1000 * mib, 500 * mib, 30},
	} {
		if got := percent(c.live, c.allocated); got != c.want {
			t.Errorf("%s: got %d%%, want %d%%", c.name, got, c.want)
		}
	}
}
