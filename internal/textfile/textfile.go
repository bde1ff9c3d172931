// Package textfile reads the text files that people write, on whatever system they saved them.
package textfile

import (
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Decode returns the text with "\n" for every line end. A byte-order mark selects UTF-8 or UTF-16
// and is dropped. Other bytes pass as they are, so that a caller can refuse what is not UTF-8.
func Decode(r io.Reader) (string, error) {
	text, err := io.ReadAll(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	return lineEnds.Replace(string(text)), err
}

// Read decodes a whole file.
func Read(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return Decode(f)
}
