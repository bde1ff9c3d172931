package check

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/rollcall/rollcall/test/jepsen/history"
)

func isRead(op history.Op) bool { return op.Kind == history.Read || op.Kind == history.ReadItem }

// register is a value that is empty at first.
var register = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		op := input.(history.Op)
		return !isRead(op) || op.Value == state, op.Value
	},
	DescribeOperation: func(input, _ any) string {
		op := input.(history.Op)
		return fmt.Sprintf("%s %s (node %d, %s)", op.Kind, op.Value, op.Node, op.Outcome)
	},
}

func linearizable(t *trial, r *Result) {
	registers := groupBy(t.Ops, func(op history.Op) string {
		switch op.Kind {
		case history.Write, history.Read, history.TokenWrite:
			return "role " + op.Key
		case history.Announce, history.ReadItem:
			return "item " + op.Key
		}
		return ""
	})
	delete(registers, "")
	var shown []porcupine.Operation
	highest, deadline := -1, time.Now().Add(t.patience)
	for _, name := range slices.Sorted(maps.Keys(registers)) {
		ops, interest := operations(append(registers[name], t.rollbacks(registers[name][0])...))
		outcome := porcupine.Unknown
		if left := time.Until(deadline); left > 0 {
			outcome = porcupine.CheckOperationsTimeout(register, ops, left)
		}
		r.Judged += len(ops) - 1
		if outcome == porcupine.Unknown {
			r.expect(false, "the search for a linearization of %s timed out", name)
			continue
		}
		if r.expect(outcome == porcupine.Ok, "%s is not linearizable", name); outcome == porcupine.Illegal {
			interest = math.MaxInt
		}
		if interest > highest {
			shown, highest = ops, interest
		}
	}
	if t.Length > 0 || len(r.Violations) > 0 {
		_, info := porcupine.CheckOperationsVerbose(register, shown, t.patience)
		var page strings.Builder
		_ = porcupine.Visualize(register, info, &page) // A Builder takes every write.
		t.verdict.Picture = page.String()
	}
}

// operations returns one register's history, and counts its unknown outcomes.
//
// A write of unknown outcome may take effect at any time after its call, or never. Values are unique,
// so one that nobody read can be left out, and one that was read had taken effect by the end of that read.
func operations(ops []history.Op) (list []porcupine.Operation, unknown int) {
	firstRead, processes := map[string]time.Duration{}, map[string]int{}
	for _, op := range ops {
		if at, read := firstRead[op.Value]; isRead(op) && op.Outcome == history.OK && (!read || op.Until < at) {
			firstRead[op.Value] = op.Until
		}
	}
	for _, op := range ops {
		if op.Outcome == history.Unknown && !isRead(op) {
			unknown++
			at, read := firstRead[op.Value]
			if op.Until = max(at, op.From); !read {
				continue
			}
			op.Process += " " + op.Value // It may outlast its caller's next operation.
		} else if op.Outcome != history.OK {
			continue
		}
		if _, known := processes[op.Process]; !known {
			processes[op.Process] = len(processes)
		}
		list = append(list, porcupine.Operation{ClientId: processes[op.Process], Input: op, Call: int64(op.From), Return: int64(op.Until)})
	}
	return list, unknown
}
