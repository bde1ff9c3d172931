//go:build !linux

package guard

import (
	"os"
	"syscall"
)

// adoptOrphans leaves them to the system's first process, which reaps them.
func adoptOrphans() error { return nil }

func ownPath() (string, error) { return os.Executable() }

func commandAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
