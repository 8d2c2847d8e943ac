package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/cli/rrcompat"
)

// Names under which reprise behaves differently.
const (
	nameRR    = "rr"
	nameDelve = "reprise-dlv" // for editors that take a program but no arguments
)

// impersonate adapts the commands and their arguments to the name that reprise was called by.
func impersonate(root *cobra.Command, name string, args []string) []string {
	switch name {
	case nameDelve:
		return append([]string{"dlv"}, args...)
	case nameRR:
		root.Use = nameRR
		root.SetVersionTemplate(rrcompat.VersionLine + "\n")
		return rrcompat.WithCommand(args, func(word string) bool {
			own := []string{"help", "completion", cobra.ShellCompRequestCmd, cobra.ShellCompNoDescRequestCmd}
			return slices.Contains(own, word) || subcommand(root, word) != nil
		})
	}
	return args
}

func calledAsRR(cmd *cobra.Command) bool { return cmd.Root().Name() == nameRR }

func subcommand(root *cobra.Command, name string) *cobra.Command {
	for _, cmd := range root.Commands() {
		if cmd.Name() == name {
			return cmd
		}
	}
	return nil
}

// acceptRR adds, hidden, the commands and flags of rr's that reprise lacks.
func acceptRR(root *cobra.Command) {
	addRRFlags(root, rrcompat.Global)
	root.Flags().Lookup("version").Hidden = false
	for _, c := range rrcompat.Commands {
		cmd := subcommand(root, c.Name)
		if cmd == nil {
			cmd = newStandIn(c)
			root.AddCommand(cmd)
		}
		cmd.Version = root.Version
		addRRFlags(cmd, slices.Concat(rrcompat.Flags[c.Name], rrcompat.Global))
	}
}

func newStandIn(c rrcompat.Command) *cobra.Command {
	return &cobra.Command{
		Use:                c.Name,
		Hidden:             true,
		DisableFlagParsing: c.Support == rrcompat.Refused,
		RunE: func(_ *cobra.Command, args []string) error {
			if c.Support == rrcompat.Refused {
				return fmt.Errorf("rr's command %s is not supported: %s", c.Name, c.Note)
			}
			t, err := openTrace(args)
			if err == nil {
				t.Close()
			}
			return err
		},
	}
}

func addRRFlags(cmd *cobra.Command, table []rrcompat.Flag) {
	flags := cmd.Flags()
	for _, f := range table {
		if flags.Lookup(f.Long) != nil {
			continue
		}
		if f.Short == "h" {
			flags.Bool("help", false, "help for "+cmd.Name()) // cobra's own would claim -h
		}
		if f.Value == "" {
			flags.BoolP(f.Long, f.Short, false, f.Note)
		} else {
			flags.StringP(f.Long, f.Short, "", f.Note)
		}
		flags.Lookup(f.Long).Hidden = true
	}
}

func refuseRRFlags(cmd *cobra.Command) error {
	for _, f := range rrcompat.Flags[cmd.Name()] {
		if f.Support == rrcompat.Refused && cmd.Flags().Changed(f.Long) {
			return usageError(cmd, fmt.Errorf("rr's flag %v is not supported: %s", f, f.Note))
		}
	}
	return nil
}
