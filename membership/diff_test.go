package membership

import (
	"testing"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestDiffNeverLosesAnItemWhoseOldMemberLeft(t *testing.T) {
	w := newWorld(t)
	w.join("a", "b")
	w.ok(w.announce("a", &pb.AnnounceRequest{Put: put("shard")}))
	old := w.machine.State().Freeze()
	w.ok(w.announce("b", &pb.AnnounceRequest{Put: put("shard")}))
	w.ok(w.leave("a", 0))

	consumer := old.fork()
	for c := range Diff(old, w.machine.State().Freeze()) {
		consumer.Apply(c)
		servers := 0
		for range consumer.Serving("shard") {
			servers++
		}
		if servers == 0 {
			t.Fatalf("nobody serves the item after %v", c)
		}
	}
	if Live(consumer.Member("a")) {
		t.Fatal("the difference leaves out the departure")
	}
}
