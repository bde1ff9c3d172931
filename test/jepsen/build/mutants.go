package build

// A Mutant is a planted bug, which the fault tests must catch.
type Mutant struct {
	Name, Bug string
	// Faults lists those that bring it out.
	Faults string
	// Checks lists those of which one must report it. A run that fails in another way proves nothing.
	Checks []string
	Patch  Patch
}

// lostWrites are the checks that notice when acknowledged writes are gone.
var lostWrites = []string{"linearizable", "order", "writes", "one-feed"}

// Mutants are the planted bugs.
var Mutants = []Mutant{
	{"unconfirmed-beat", "a beat is acknowledged with no round of the voters", "partition-leader", []string{"not-early"},
		Patch{"internal/leader/beats.go", "if !beat.Registration {", "if false {"}},
	{"stale-read", "a voter reads without a barrier", "partition-leader", []string{"linearizable", "order"},
		Patch{"internal/server/reads.go", "err = n.raft.ReadBarrier(ctx)", "err = nil"}},
	{"no-fsync", "the log is not synced", "power-cut-all", append([]string{"recovery"}, lostWrites...), // The log may be torn.
		Patch{"raftnode/segments_linux.go", "syscall.Fdatasync(int(f.Fd()))", "syscall.Fstat(int(f.Fd()), new(syscall.Stat_t))"}},
	{"no-new-timeout", "a new leader grants members no timeout", "transfer", []string{"not-early"},
		Patch{"membership/detector_verdicts.go", "return max(end, ReconnectGrace)", "return 0"}},
	{"skipped-change", "the feed leaves out a change now and then", "none", []string{"one-feed"},
		Patch{"internal/feed/page.go", "e.concerns(wanted) {", "e.concerns(wanted) && e.revision%200 != 0 {"}},
	{"wiped-voter", "a wiped directory votes as its former self", "wipe-majority", lostWrites,
		Patch{"raftnode/dir.go", "rand.Read(id[:])", "rand.Read(id[:0]); id[0] = byte(nodeID)"}},
	{"retry-twice", "a numbered write is applied again", "none", []string{"writes"},
		Patch{"membership/machine.go", "case sequence != 0 && sequence == l.sequence:", "case false:"}},
	{"moved-on-suspicion", "a suspect member loses its roles", "partition-members", []string{"one-holder", "not-early"},
		Patch{"membership/machine_members.go", "m.setMember(enter(pb.MemberState_MEMBER_STATE_SUSPECT))",
			`m.setMember(enter(pb.MemberState_MEMBER_STATE_SUSPECT))
			for role := range m.candidacies(member.Id) { m.stepDown(role, member, nil, true, "suspect") }`}},
	{"late-death", "death comes a second late", "none", []string{"not-late"},
		Patch{"membership/detector_verdicts.go", "end := s.heard + s.member.SessionTimeout.AsDuration()", "end := s.heard + s.member.SessionTimeout.AsDuration() + time.Second"}},
	{"wall-clock", "the leader times members by its wall clock", "clock-jump", []string{"not-late", "not-early", "spared"},
		Patch{"internal/leader/term.go", "return time.Since(t.began)", "return time.Now().Round(0).Sub(t.began)"}},
	{"stale-token", "any candidate may write a role's data", "none", []string{"writes"},
		Patch{"membership/machine_roles.go", "role.GetPrimary() == member.Id && role.Token == token", "role != nil && Candidacy(role, member.Id) != nil"}},
	{"divergent-replica", "a replica stores its own clock's reading", "none", []string{"one-feed", "replicas"},
		Patch{"membership/machine.go", "timestamppb.New(time.Unix(0, c.Time))", "timestamppb.New(time.Now())"}},
	{"no-jump", "a new history goes on from the revision that it kept", "restore", []string{"new-history"},
		Patch{"membership/snapshot.go", "m.state.Advance(uint64(now.UnixMicro()))", ""}},
	{"long-lease", "the Go client counts its lease from the answer", "delay", []string{"not-early"},
		Patch{"client/member.go", "end := sent.Add(", "end := time.Now().Add("}},
}
