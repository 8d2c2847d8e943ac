package cli

import (
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/trace/store"
)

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
