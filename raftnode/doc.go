// Package raftnode runs one Raft server. It is the only importer of
// hashicorp/raft, and supplies what that library leaves out: a gRPC transport
// that checks identities, a guarded data directory, group commit, linearizable
// reads on every server, compaction by bytes, and fast failover.
//
// Guarantees:
//   - A command reported as applied is on disk on a majority of voters, and was
//     committed in the term of the [Leadership] that took it.
//   - [Node.ReadBarrier] and [Leadership.Confirm] rest on a round of messages
//     begun after the call, never on a clock.
//   - A peer stream is served only if it names this cluster, history, node id
//     and directory id.
//   - A damaged data directory is refused, and a failed write stops the node.
//     After a crash, damage that leaves no whole append behind it looks like a torn
//     append, and the log is cut there. After a clean stop it is refused too.
package raftnode
