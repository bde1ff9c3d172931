// Package build compiles the fault tests' own binaries. It changes sources only in an overlay, so
// neither a fault switch nor a planted bug can reach a release.
package build

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// A Patch replaces text that occurs exactly once in a file. With no Old, it adds the file.
type Patch struct {
	// File is relative to the module, or to the standard library's sources if it begins with "std/".
	File, Old, New string
}

// A Builder compiles into one directory.
type Builder struct {
	Dir  string
	Race bool

	module, goroot string
}

// New returns a Builder for the module that the working directory is in. Dir must be absolute.
func New(dir string, race bool) (*Builder, error) {
	out, err := exec.Command("go", "env", "GOMOD", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("ask go for its directories: %w", err)
	}
	gomod, goroot, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
	// Go refuses to overlay the module cache, where a downloaded toolchain is, but not a link to it.
	b := &Builder{Dir: dir, Race: race, module: filepath.Dir(gomod), goroot: filepath.Join(dir, "goroot")}
	return b, os.Symlink(goroot, b.goroot)
}

// Apply returns the patched files' contents by path.
func (b *Builder) Apply(patches []Patch) (map[string]string, error) {
	files := map[string]string{}
	for _, p := range patches {
		path := filepath.Join(b.module, p.File)
		if inStd, ok := strings.CutPrefix(p.File, "std/"); ok {
			path = filepath.Join(b.goroot, "src", inStd)
		}
		if p.Old == "" {
			files[path] = p.New
			continue
		}
		if _, read := files[path]; !read {
			source, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			files[path] = string(source)
		}
		if count := strings.Count(files[path], p.Old); count != 1 {
			return nil, fmt.Errorf("%s has %q %d times, not once; bring the patch in test/jepsen/build up to date", p.File, p.Old, count)
		}
		files[path] = strings.Replace(files[path], p.Old, p.New, 1)
	}
	return files, nil
}

// Controller builds the controller on its rig, with further patches, and returns its path.
func (b *Builder) Controller(name string, patches []Patch) (string, error) {
	return b.compile(name+"-controller", append(Hooks(), patches...), []string{"build"}, "./cmd/controller")
}

// Driver builds the test binary that performs one run, and returns its path. It holds the Go client.
func (b *Builder) Driver(name string, patches []Patch) (string, error) {
	return b.compile(name+"-driver", patches, []string{"test", "-c", "-vet=off", "-tags=jepsen"}, "./test/jepsen")
}

func (b *Builder) compile(name string, patches []Patch, verb []string, target string) (string, error) {
	files, err := b.Apply(patches)
	if err != nil {
		return "", err
	}
	binary, replace := filepath.Join(b.Dir, name), map[string]string{}
	for path, content := range files {
		replace[path] = fmt.Sprintf("%s-%d.go", binary, len(replace))
		if err := os.WriteFile(replace[path], []byte(content), 0o600); err != nil {
			return "", err
		}
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replace})
	if err := os.WriteFile(binary+".json", overlay, 0o600); err != nil {
		return "", err
	}
	cmd := exec.Command(filepath.Join(b.goroot, "bin", "go"),
		append(verb, "-trimpath", "-race="+strconv.FormatBool(b.Race), "-overlay", binary+".json", "-o", binary, target)...)
	cmd.Dir, cmd.Env = b.module, append(os.Environ(), "GOROOT="+b.goroot)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", name, err, out)
	}
	return binary, nil
}
