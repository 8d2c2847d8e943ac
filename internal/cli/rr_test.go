package cli

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/cli/rrcompat"
)

var update = flag.Bool("update", false, "rewrite reprise.1 and the tables in docs/rr-compatibility.md")

// A flag that reprise gains or loses must change its row too.
func TestRRTableMatchesTheCommands(t *testing.T) {
	own := &cobra.Command{}
	addCommands(own)
	for _, c := range rrcompat.Commands {
		cmd := subcommand(own, c.Name)
		if (cmd != nil) != (c.Support == rrcompat.Works) {
			t.Errorf("the table says that %s is %s", c.Name, c.Support)
		}
		for _, row := range rrcompat.Flags[c.Name] {
			f := cmd.Flags().Lookup(row.Long)
			if (f != nil) != (row.Support == rrcompat.Works) {
				t.Errorf("the table says that %s %v is %s", c.Name, row, row.Support)
			} else if f != nil && (f.Shorthand != row.Short || (f.NoOptDefVal == "") != (row.Value != "")) {
				t.Errorf("%s %v is spelled differently here", c.Name, row)
			}
		}
	}
}

func TestRRTableIsDocumented(t *testing.T) {
	const (
		path   = "../../docs/rr-compatibility.md"
		marker = `<!-- The rest is generated from internal/cli/rrcompat by "go test ./internal/cli -update". -->` + "\n"
	)
	got, err := os.ReadFile(path)
	noError(t, err)
	prose, _, _ := strings.Cut(string(got), marker)
	want := prose + marker + "\n## Commands\n\n| Command | Support | Notes |\n|---|---|---|\n"
	for _, c := range rrcompat.Commands {
		want += fmt.Sprintf("| `%s` | %s | %s |\n", c.Name, c.Support, c.Note)
	}
	want += flagTable("Flags of every command", rrcompat.Global)
	for _, c := range slices.DeleteFunc(slices.Clone(rrcompat.Commands), func(c rrcompat.Command) bool { return rrcompat.Flags[c.Name] == nil }) {
		want += flagTable("Flags of `"+c.Name+"`", rrcompat.Flags[c.Name])
	}
	if *update {
		noError(t, os.WriteFile(path, []byte(want), 0o644))
	} else if string(got) != want {
		t.Error("docs/rr-compatibility.md is stale; run go test ./internal/cli -update")
	}
}

func flagTable(title string, rows []rrcompat.Flag) string {
	text := "\n## " + title + "\n\n| Flag | Support | Notes |\n|---|---|---|\n"
	for _, f := range rows {
		text += fmt.Sprintf("| `%s` | %s | %s |\n", strings.TrimSpace(f.String()+" "+f.Value), f.Support, f.Note)
	}
	return text
}
