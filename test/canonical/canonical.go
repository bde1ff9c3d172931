// Package canonical lets tests compare snapshots.
package canonical

import (
	"bytes"
	"io"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
)

// Snapshot returns the snapshot that a function writes, with its maps in order, so that equal machines
// give equal bytes.
func Snapshot(write func(io.Writer) error) ([]byte, error) {
	var written, ordered bytes.Buffer
	err := write(&written)
	for err == nil && written.Len() > 0 {
		var record storepb.SnapshotRecord
		if err = protodelim.UnmarshalFrom(&written, &record); err == nil {
			_, err = protodelim.MarshalOptions{MarshalOptions: proto.MarshalOptions{Deterministic: true}}.MarshalTo(&ordered, &record)
		}
	}
	return ordered.Bytes(), err
}
