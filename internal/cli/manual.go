package cli

import (
	_ "embed"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

// manual is generated from the commands and testdata/manual.md by "go test -update".
//
//go:embed reprise.1
var manual string

func newManualCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "manual",
		Short: `Print the manual page, for "man -l -"`,
		Args:  atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), strings.Replace(manual, "@VERSION@", version(), 1))
			return err
		},
	}
}
