package guard

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptOrphans makes the guardian the parent of the command's orphans. In a container nobody else
// may reap them, and their group would never be seen to be empty.
func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// ownPath still names this program after an upgrade has replaced its file.
func ownPath() (string, error) { return "/proc/self/exe", nil }

// commandAttributes also ends the command if the guardian and its owner are killed together.
func commandAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
