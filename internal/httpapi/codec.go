package httpapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/apijson"
)

// encode returns a message as one line of JSON, with its zero values.
func encode(m proto.Message) ([]byte, error) {
	line, err := apijson.Marshal(m)
	return append(line, '\n'), err
}

// decode reads a whole body, which may be empty, and refuses unknown fields.
func decode(r io.Reader, m proto.Message) error {
	body, err := io.ReadAll(r)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	if err := protojson.Unmarshal(body, m); err != nil {
		cause := strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:"))
		return fmt.Errorf(`the body is not valid: %s; send a JSON object with fields among %s, and any duration in seconds, such as "0.5s"`,
			cause, fieldNames(m))
	}
	return nil
}

func fieldNames(m proto.Message) string {
	fields := m.ProtoReflect().Descriptor().Fields()
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = fields.Get(i).JSONName()
	}
	return "[" + strings.Join(names, ", ") + "]"
}

// codec is encode and decode for the gateway, whatever content type a request claims.
type codec struct{ runtime.JSONPb }

func (*codec) Marshal(v any) ([]byte, error) { return encode(v.(proto.Message)) }

func (*codec) NewDecoder(r io.Reader) runtime.Decoder {
	return runtime.DecoderFunc(func(v any) error { return decode(r, v.(proto.Message)) })
}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header()["Cache-Control"] = noStore
	w.WriteHeader(status)
	// An error means that the client has gone.
	_, _ = w.Write(body)
}

// writeValue answers with a value that is no protobuf message.
func writeValue(w http.ResponseWriter, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		writeJSON(w, http.StatusOK, append(body, '\n'))
	}
	return err
}
