package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/rollcall/rollcall/internal/version"
)

func init() { register("", versionCommand) }

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print this program's version",
		Args:  arguments,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Printf("controller %s (%s, %s/%s)\n", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
