package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/dev"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/output"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// The sections of the help.
const (
	groupRun     = "run"
	groupInspect = "inspect"
	groupManage  = "manage"
)

// commands holds a constructor for each top-level command.
var commands []func() *cobra.Command

// register adds top-level commands to a section of the help. Files call it from init.
func register(group string, constructors ...func() *cobra.Command) {
	for _, construct := range constructors {
		commands = append(commands, func() *cobra.Command {
			cmd := construct()
			cmd.GroupID = group
			return cmd
		})
	}
}

// An exitError ends the program with a code, and with a message unless err is nil.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return fmt.Sprint(e.err) }

// wrongUsage marks an error, if there is one, as the fault of the command line.
func wrongUsage(err error) error {
	if err == nil {
		return nil
	}
	return &exitError{exitUsage, err}
}

// errAnswerIsNo ends a command that has printed its answer with the exit code for "no".
var errAnswerIsNo = &exitError{code: exitFailure}

// execute runs a command line and returns its exit code.
func execute(args []string) int {
	var parsed, stopWithStdin bool
	root := &cobra.Command{
		Use:   "controller",
		Short: "Rollcall keeps the record of a distributed system: who is alive, who serves what, and who is primary",
		Example: `  controller dev --members 6                  # a cluster to try things on
  controller members                          # who is in it
  controller run --id web-1 -- ./my-server    # make a program a member`,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRun: func(*cobra.Command, []string) {
			parsed = true
			if stopWithStdin {
				go stopAtEnd(os.Stdin)
			}
		},
	}
	root.PersistentFlags().BoolVar(&stopWithStdin, dev.LifelineFlag, false, "stop when stdin ends")
	root.PersistentFlags().Lookup(dev.LifelineFlag).Hidden = true
	root.AddGroup(&cobra.Group{ID: groupRun, Title: "Run:"}, &cobra.Group{ID: groupInspect, Title: "Inspect:"}, &cobra.Group{ID: groupManage, Title: "Inspect and change:"})
	for _, construct := range commands {
		root.AddCommand(construct())
	}
	root.SetFlagErrorFunc(suggestFlag)
	root.SetArgs(args)

	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	code := exitFailure
	if exit, ok := errors.AsType[*exitError](err); ok {
		code, err = exit.code, exit.err
	} else if !parsed || errors.Is(err, fault.Invalid) {
		code = exitUsage
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", cmd.CommandPath(), output.Text(strings.Join(strings.Fields(err.Error()), " ")))
	}
	if !parsed {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
	}
	return code
}

// stopAtEnd lives as long as the process, and stops it as an operator would.
func stopAtEnd(lifeline io.Reader) {
	_, _ = io.Copy(io.Discard, lifeline) // A broken pipe has ended too.
	_ = syscall.Kill(os.Getpid(), syscall.SIGTERM)
}

func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	return fmt.Errorf("%w; did you mean --%s?", err, config.Nearest(unknown.GetSpecifiedName(), names))
}

// arguments accepts as many arguments as the command's usage line names; those in brackets may be left out.
func arguments(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	switch {
	case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
		return fmt.Errorf("%s is missing", names[len(args)])
	case len(args) <= len(names):
		return nil
	case cmd.HasSubCommands():
		var known []string
		for _, sub := range cmd.Commands() {
			known = append(known, sub.Name())
		}
		return fmt.Errorf("unknown command %q; choose from %s", args[0], strings.Join(known, ", "))
	}
	return fmt.Errorf("unexpected argument %q", args[len(names)])
}

// untilStopped returns a context that SIGINT or SIGTERM ends. A second signal ends the process.
func untilStopped() (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
