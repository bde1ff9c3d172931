// Package apijson writes the API's messages as JSON, for HTTP and the CLI alike.
package apijson

import (
	"bytes"
	"encoding/json"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Marshal returns a message on one line, with its zero values.
func Marshal(m proto.Message) ([]byte, error) {
	spaced, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(m)
	// protojson may put a space after each comma, and does in some builds. That would break scripts.
	if err != nil || !bytes.Contains(spaced, []byte(", ")) {
		return spaced, err
	}
	line := bytes.NewBuffer(make([]byte, 0, len(spaced)+1))
	err = json.Compact(line, spaced)
	return line.Bytes(), err
}
