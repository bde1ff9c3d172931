package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// VariablePrefix begins the name of every environment variable that stands for a flag.
const VariablePrefix = "ROLLCALL_"

const fileFlag = "config"

// Bind defines a flag for each setting, with its present value as the default, and --config.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	flags.String(fileFlag, "", "YAML `file` of settings, with the flags' names as keys")
	for field, target := range reflect.ValueOf(s).Elem().Fields() {
		name := field.Tag.Get("koanf")
		flag := flags.VarPF(value{target, strings.HasSuffix(name, "-bytes")}, name, "", field.Tag.Get("help"))
		if target.Kind() == reflect.Bool {
			flag.NoOptDefVal = "true"
		}
	}
}

// Load completes and validates the settings once their flags are parsed. What no flag gave comes
// from a variable, or else from the file.
func (s *Settings) Load(flags *pflag.FlagSet) error {
	if err := ApplyVariables(flags); err != nil {
		return err
	}
	if path := flags.Lookup(fileFlag).Value.String(); path != "" {
		if err := applyFile(flags, path); err != nil {
			return fmt.Errorf("config file %s: %w", path, err)
		}
	}
	if (s.Voters != "" || s.BootstrapServers != "") && !flags.Changed("node-id") {
		return errors.New("--node-id is required with --voters or --bootstrap-servers; give each node a number of its own")
	}
	return s.Validate()
}

// ApplyVariables sets each flag that was not given from its variable, unless that is empty.
func ApplyVariables(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := VariablePrefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if text := strings.TrimSpace(os.Getenv(name)); text != "" && flag.Name != "help" {
			err = errors.Join(err, fill(flag, name, text))
		}
	})
	return err
}

// fill sets a flag that has no value yet. The source names where the text came from.
func fill(flag *pflag.Flag, source, text string) error {
	if flag.Changed {
		return nil
	}
	flag.Changed = true
	if err := flag.Value.Set(text); err != nil {
		return fmt.Errorf("%s is %q: %w", source, text, err)
	}
	return nil
}

// Interval returns a flag value that stores a duration and refuses zero or less.
func Interval(target *time.Duration) pflag.Value {
	return value{target: reflect.ValueOf(target).Elem()}
}

// A value parses one setting, so that flags, variables and the file accept the same spellings.
type value struct {
	target reflect.Value
	isSize bool
}

var (
	booleans  = map[string]bool{"true": true, "yes": true, "on": true, "1": true, "false": false, "no": false, "off": false, "0": false}
	sizeUnits = []struct {
		suffix string
		bytes  uint64
	}{{"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}}
)

func (v value) Set(text string) error {
	text = strings.TrimSpace(text)
	switch target := v.target.Addr().Interface().(type) {
	case *string:
		*target = text
	case *bool:
		on, known := booleans[strings.ToLower(text)]
		if !known {
			return errors.New("write true or false")
		}
		*target = on
	case *time.Duration:
		d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
		if err != nil || d <= 0 {
			return errors.New("write a duration above zero with its unit, such as 200ms, 5s or 10m")
		}
		*target = d
	default:
		return v.setNumber(text)
	}
	return nil
}

func (v value) setNumber(text string) error {
	unit, wanted := uint64(1), "a whole number, 0 or more"
	if v.isSize {
		wanted = "a number of bytes, or of KiB, MiB or GiB, such as 16MiB"
		for _, u := range sizeUnits {
			if digits, found := strings.CutSuffix(strings.ToLower(text), strings.ToLower(u.suffix)); found {
				text, unit = strings.TrimSpace(digits), u.bytes
				break
			}
		}
	}
	n, err := strconv.ParseUint(text, 10, 64)
	switch {
	case err != nil:
		return errors.New("write " + wanted)
	case n > math.MaxInt64/unit || v.target.CanInt() && v.target.OverflowInt(int64(n*unit)):
		return errors.New("the number is too large")
	case v.target.CanInt():
		v.target.SetInt(int64(n * unit))
	default:
		v.target.SetUint(n * unit)
	}
	return nil
}

func (v value) String() string {
	if v.target.IsZero() {
		return "" // Help then shows no default.
	}
	if v.isSize {
		n := v.target.Convert(reflect.TypeFor[uint64]()).Uint()
		for _, u := range sizeUnits {
			if n%u.bytes == 0 {
				return fmt.Sprint(n/u.bytes, u.suffix)
			}
		}
	}
	return fmt.Sprint(v.target.Interface())
}

func (v value) Type() string {
	switch v.target.Interface().(type) {
	case string, bool:
		return v.target.Kind().String()
	case time.Duration:
		return "duration"
	}
	if v.isSize {
		return "size"
	}
	return "int"
}
