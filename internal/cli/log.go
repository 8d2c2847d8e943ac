package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/query"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

type logOptions struct{ sweepOptions }

func newLogCommand() *cobra.Command {
	var o logOptions
	cmd := &cobra.Command{
		Use:   "log [flags] [TRACE] LOCATION [EXPR...]",
		Short: "Add a print statement to a recording",
		Long: `Print a line at each pass of LOCATION, which is FILE:LINE, a function or an
address. The line gives a position for "reprise replay -g", the thread, the
place, and the value of each EXPR.

An expression has variables, fields, pointers, indexes, casts, strings, and C's
operators. One that starts with - goes after --.`,
		Example: `  reprise log parse.c:120 depth 'node->name'
  reprise log server-0 handle 'req.path' --if 'status >= 500' --backtrace`,
		RunE: o.run,
	}
	o.addFlags(cmd, "print only where this `CONDITION` holds")
	return cmd
}

func (o *logOptions) run(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return usageError(cmd, fmt.Errorf("name a location, such as main.c:12 or main"))
	}
	var name []string
	if len(args) > 1 && namesTrace(args[0]) {
		name, args = args[:1], args[1:]
	}
	at, err := o.breakpoint(args[0])
	var exprs []*expr.Expr
	for _, text := range args[1:] {
		e, parseErr := expr.Parse(text)
		exprs, err = append(exprs, e), cmp.Or(err, parseErr)
	}
	if err != nil {
		return usageError(cmd, err)
	}
	return o.sweep(cmd, name, "pass", "passes", func(s *session.Session, q query.Options, print printResult) error {
		return query.Log(cmd.Context(), s, q, at, exprs, func(p *query.Pass) error {
			var line strings.Builder
			line.WriteString(shortPlace(p.Place))
			for i, v := range p.Values {
				if i == 0 {
					line.WriteByte(':')
				}
				fmt.Fprintf(&line, " %s=%s", v.Expr, cmp.Or(v.Text, "<"+v.Error+">"))
			}
			return print(&p.Result, line.String(), p)
		})
	})
}

var traceLike = regexp.MustCompile(`^(\.{0,2}/[^:]*|[^:]*-\d+/?)$`)

// namesTrace tells a trace from a location, though a program or a folder may be named as a function is.
// What only looks like a trace counts too, so that the error is about the trace.
func namesTrace(arg string) bool {
	if path, err := store.Find(arg); err == nil {
		_, notFolder := os.Stat(filepath.Join(path, "events"))
		if info, err := os.Stat(path); notFolder == nil || err == nil && info.Mode().IsRegular() && info.Mode()&0o100 == 0 { // or a pack
			return true
		}
	}
	return traceLike.MatchString(arg)
}
