package cli

import (
	_ "embed"
	"io"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/trace/store"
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

// release is set by the linker in packaged builds.
var release string

func version() string {
	if info, ok := debug.ReadBuildInfo(); release == "" && ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return release
}

// addCompletions has shells complete a trace's name wherever a command's usage takes one.
func addCompletions(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		if strings.Contains(cmd.Use, "TRACE") {
			cmd.ValidArgsFunction = completeTrace
		}
	}
}

func completeTrace(_ *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	dirs, _ := store.List(store.Root()) // there may be none yet
	for _, dir := range dirs {
		if name := filepath.Base(dir); strings.HasPrefix(name, prefix) && printable(name) == name {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, cobra.ShellCompDirectiveFilterDirs
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
