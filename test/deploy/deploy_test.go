// Package deploy checks that the real parser accepts the settings in docs/deploy.
package deploy

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/rollcall/rollcall/internal/config"
)

const files = "../../docs/deploy/"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, name string) string {
	text, err := os.ReadFile(files + name)
	must(t, err)
	return string(text)
}

// check loads a command line and NAME=VALUE variables as "controller" would, and requires one of
// the listed voters, with TLS and with its data on the volume.
func check(t *testing.T, name string, args, variables []string) {
	t.Run(name, func(t *testing.T) {
		settings, flags := config.Default(), pflag.NewFlagSet("serve", pflag.ContinueOnError)
		settings.Bind(flags)
		for _, variable := range variables {
			name, value, _ := strings.Cut(variable, "=")
			if flag := strings.ReplaceAll(strings.TrimPrefix(name, config.VariablePrefix), "_", "-"); flags.Lookup(strings.ToLower(flag)) == nil {
				t.Errorf("%s is not a setting", name)
			}
			t.Setenv(name, value)
		}
		must(t, flags.Parse(args))
		must(t, settings.Load(flags))
		self := fmt.Sprintf("%d@%s", settings.NodeID, settings.Advertise)
		if !slices.Equal(flags.Args(), []string{"serve"}) || !slices.Contains(strings.Split(settings.Voters, ","), self) ||
			settings.Insecure || settings.TLSDir == "" || settings.DataDir != "/var/lib/rollcall" {
			t.Errorf("%q gives %+v", args, settings)
		}
	})
}

func imageVariables(t *testing.T) (variables []string) {
	for _, match := range regexp.MustCompile(`(?m)^ENV (.*)$`).FindAllStringSubmatch(read(t, "Dockerfile"), -1) {
		variables = append(variables, match[1])
	}
	return variables
}

func TestDeploySystemdSettings(t *testing.T) {
	command := regexp.MustCompile(`(?m)^ExecStart=\S+ (.*)$`).FindStringSubmatch(read(t, "rollcall.service"))[1]
	check(t, "ctl-1", strings.Fields(strings.ReplaceAll(command, "/etc/rollcall/", files)), nil)
}

func TestDeployComposeSettings(t *testing.T) {
	var compose struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
		}
	}
	must(t, yaml.Unmarshal([]byte(read(t, "compose.yaml")), &compose))
	for _, name := range []string{"ctl-1", "ctl-2", "ctl-3"} {
		variables := imageVariables(t)
		for key, value := range compose.Services[name].Environment {
			variables = append(variables, key+"="+value)
		}
		check(t, name, compose.Services[name].Command, variables)
	}
}

func TestDeployKubernetesSettings(t *testing.T) {
	var set struct {
		Spec struct {
			Template struct {
				Spec struct {
					Containers []struct {
						Args []string
						Env  []struct{ Name, Value string }
					}
				}
			}
		}
	}
	documents := strings.Split(read(t, "kubernetes.yaml"), "\n---\n")
	must(t, yaml.Unmarshal([]byte(documents[len(documents)-1]), &set))
	container := set.Spec.Template.Spec.Containers[0]
	for _, index := range []string{"0", "1", "2"} {
		variables := imageVariables(t)
		for _, v := range container.Env {
			if v.Name == "ROLLCALL_NODE_ID" { // It comes from the pod's label.
				v.Value = index
			}
			variables = append(variables, v.Name+"="+strings.ReplaceAll(v.Value, "$(ROLLCALL_NODE_ID)", index))
		}
		check(t, "rollcall-"+index, container.Args, variables)
	}
}
