// Package version names the running release.
package version

import (
	"runtime/debug"
)

// release is set by the linker in "make dist".
var release string

// String returns the release, or else the version that the Go toolchain recorded.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" && info.Main.Version != "" {
		return info.Main.Version
	}
	return release
}
