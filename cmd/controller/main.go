// Controller is Rollcall's one program: a node of the quorum, and the commands that work with one.
//
// Each command is a file that registers itself. It turns flags into a call, and the answer into
// output: data on stdout, and all else on stderr.
package main

import "os"

func main() {
	os.Exit(execute(os.Args[1:]))
}
