package cli

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"text/template"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The page is rendered here, and not in reprise, because the Markdown parser would add half a millisecond to every start.
func TestManualIsCurrent(t *testing.T) {
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`, "`", "\\`").Replace
	page, err := template.New("manual.md").Funcs(template.FuncMap{"escape": escape, "flags": manualFlags}).ParseFiles("testdata/manual.md")
	noError(t, err)
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	var markdown bytes.Buffer
	noError(t, page.Execute(&markdown, root))
	if want := md2man.Render(markdown.Bytes()); *update {
		noError(t, os.WriteFile("reprise.1", want, 0o644))
	} else if manual != string(want) {
		t.Error("reprise.1 is stale; run go test ./internal/cli -update")
	}
}

type manualFlag struct{ Shorthand, Name, Value, Usage string }

func manualFlags(cmd *cobra.Command) (flags []manualFlag) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if value, usage := pflag.UnquoteUsage(f); !f.Hidden && f.Name != "help" {
			flags = append(flags, manualFlag{f.Shorthand, f.Name, value, usage})
		}
	})
	return flags
}
