// Package membership is Rollcall's record and every decision about it. It does no I/O and reads
// no clock.
//
// A [State] is the record: members, items, roles and recent events. It moves only by changes, and
// voters, observers and clients' views all keep theirs with the same code. A [Machine], on voters,
// turns commands into those changes; the same commands give the same state on every node. A
// [Detector] and a [Referee], on the leader, turn beats and the passing of time into commands.
//
// Nothing here is safe for concurrent use, except reading a State that [State.Freeze] returned.
// Messages that go into or come out of a State are shared, and must not be modified.
package membership
