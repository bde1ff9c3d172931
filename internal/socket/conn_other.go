//go:build !linux

package socket

import "net"

// Wrap returns the connection as it is.
func Wrap(conn net.Conn) net.Conn { return conn }
