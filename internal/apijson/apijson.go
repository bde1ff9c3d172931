// Package apijson writes the API's messages as JSON, for HTTP and the CLI alike.
//
// The text is protojson's with zero values written out, but has no spaces, which protojson varies
// from build to build, and takes a fraction of its time: how to write a type is worked out once.
// Text that is not UTF-8 gets U+FFFD, so writing never fails.
package apijson

import (
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Append appends a message of rollcall.v1. It panics at a kind of field that the API does not use,
// such as a oneof or a float.
func Append(b []byte, m proto.Message) []byte {
	v := reflect.ValueOf(m)
	return messageWriter(v.Type())(b, v)
}

// A writer appends a Go value of a generated message.
type writer func(b []byte, v reflect.Value) []byte

// writers holds a writer for the pointer type of each message that has been met.
var writers sync.Map

func messageWriter(t reflect.Type) writer {
	if known, ok := writers.Load(t); ok {
		return known.(writer)
	}
	// The fields are looked at on first use, since a message may hold its own type.
	fields := sync.OnceValue(func() []field { return fieldsOf(t) })
	w := writer(func(b []byte, v reflect.Value) []byte {
		if v.IsNil() {
			v = reflect.New(t.Elem())
		}
		b, v = append(b, '{'), v.Elem()
		for _, f := range fields() {
			if value := v.Field(f.index); !f.optional || !value.IsNil() {
				b = append(f.write(append(b, f.label...), value), ',')
			}
		}
		return Close(b, '}')
	})
	writers.Store(t, w)
	return w
}

type field struct {
	// label is the name with its quotes and colon, and index the place in the Go struct.
	label    string
	index    int
	optional bool
	write    writer
}

func fieldsOf(t reflect.Type) (fields []field) {
	inStruct := reflect.VisibleFields(t.Elem())
	declared := reflect.Zero(t).Interface().(proto.Message).ProtoReflect().Descriptor().Fields()
	for i := range declared.Len() {
		d := declared.Get(i)
		index := slices.IndexFunc(inStruct, func(f reflect.StructField) bool {
			return strings.Contains(f.Tag.Get("protobuf"), ",name="+string(d.Name())+",")
		})
		if index < 0 {
			panic(fmt.Sprintf("apijson: %s has no field of its own in Go", d.FullName()))
		}
		fields = append(fields, field{`"` + d.JSONName() + `":`, index, d.HasPresence(), fieldWriter(d, inStruct[index].Type)})
	}
	return fields
}

func fieldWriter(d protoreflect.FieldDescriptor, t reflect.Type) writer {
	switch {
	case t == reflect.TypeFor[map[string]string]():
		return func(b []byte, v reflect.Value) []byte { return appendLabels(b, v.Interface().(map[string]string)) }
	case d.IsMap() && d.MapKey().Kind() == protoreflect.StringKind:
		return mapWriter(valueWriter(d.MapValue(), t.Elem()))
	case d.IsList():
		return listWriter(valueWriter(d, t.Elem()))
	case d.Message() == nil && t.Kind() == reflect.Pointer:
		write := valueWriter(d, t.Elem())
		return func(b []byte, v reflect.Value) []byte { return write(b, v.Elem()) }
	}
	return valueWriter(d, t)
}

func valueWriter(d protoreflect.FieldDescriptor, t reflect.Type) writer {
	switch t {
	case reflect.TypeFor[*timestamppb.Timestamp]():
		return func(b []byte, v reflect.Value) []byte { return appendTime(b, v.Interface().(*timestamppb.Timestamp)) }
	case reflect.TypeFor[*durationpb.Duration]():
		return func(b []byte, v reflect.Value) []byte { return appendDuration(b, v.Interface().(*durationpb.Duration)) }
	case reflect.TypeFor[string]():
		return func(b []byte, v reflect.Value) []byte { return AppendString(b, v.String()) }
	case reflect.TypeFor[bool]():
		return func(b []byte, v reflect.Value) []byte { return strconv.AppendBool(b, v.Bool()) }
	case reflect.TypeFor[int32]():
		return func(b []byte, v reflect.Value) []byte { return strconv.AppendInt(b, v.Int(), 10) }
	case reflect.TypeFor[uint32]():
		return func(b []byte, v reflect.Value) []byte { return strconv.AppendUint(b, v.Uint(), 10) }
	case reflect.TypeFor[int64]():
		return func(b []byte, v reflect.Value) []byte {
			return append(strconv.AppendInt(append(b, '"'), v.Int(), 10), '"')
		}
	case reflect.TypeFor[uint64]():
		return func(b []byte, v reflect.Value) []byte {
			return append(strconv.AppendUint(append(b, '"'), v.Uint(), 10), '"')
		}
	case reflect.TypeFor[[]byte]():
		return func(b []byte, v reflect.Value) []byte {
			return append(base64.StdEncoding.AppendEncode(append(b, '"'), v.Bytes()), '"')
		}
	}
	switch {
	case d.Enum() != nil:
		return enumWriter(d.Enum().Values())
	case d.Message() != nil && !d.IsMap() && d.Message().ParentFile().Package() != "google.protobuf":
		return messageWriter(t)
	}
	panic(fmt.Sprintf("apijson: %s is a %v, which has no writer", d.FullName(), t))
}

func enumWriter(values protoreflect.EnumValueDescriptors) writer {
	return func(b []byte, v reflect.Value) []byte {
		if known := values.ByNumber(protoreflect.EnumNumber(v.Int())); known != nil {
			return AppendString(b, string(known.Name()))
		}
		return strconv.AppendInt(b, v.Int(), 10)
	}
}

func listWriter(write writer) writer {
	return func(b []byte, v reflect.Value) []byte {
		b = append(b, '[')
		for i := range v.Len() {
			b = append(write(Roomy(b), v.Index(i)), ',')
		}
		return Close(b, ']')
	}
}

func mapWriter(write writer) writer {
	return func(b []byte, v reflect.Value) []byte {
		if v.Len() == 0 {
			return append(b, "{}"...)
		}
		type entry struct {
			key   string
			value reflect.Value
		}
		entries := make([]entry, 0, v.Len())
		for key, value := range v.Seq2() {
			entries = append(entries, entry{key.String(), value})
		}
		slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })
		b = append(b, '{')
		for _, e := range entries {
			b = append(write(append(AppendString(Roomy(b), e.key), ':'), e.value), ',')
		}
		return Close(b, '}')
	}
}

// appendLabels is mapWriter without allocations, for the map that every member has.
func appendLabels(b []byte, labels map[string]string) []byte {
	keys := make([]string, 0, 16)
	for key := range labels {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	b = append(b, '{')
	for _, key := range keys {
		b = append(AppendString(append(AppendString(b, key), ':'), labels[key]), ',')
	}
	return Close(b, '}')
}
