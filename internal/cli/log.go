package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/query"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

type logOptions struct {
	sweepOptions
	statements []statementFlags
}

// statementFlags is what the command line says between one --and and the next.
type statementFlags struct {
	location, condition string
	returns             bool
	start               int // is the index of its first expression among the arguments
}

func newLogCommand() *cobra.Command {
	o := logOptions{statements: make([]statementFlags, 1)}
	cmd := &cobra.Command{
		Use:   "log [flags] [TRACE] LOCATION [EXPR...] [--and LOCATION [EXPR...]]...",
		Short: "Add a print statement to a recording",
		Long: `Print a line at each pass of LOCATION, which is FILE:LINE, a function or an
address. The line gives a position for "reprise replay -g", the thread, the
place, and the value of each EXPR.

An expression has variables, fields, pointers, indexes, casts, strings, and C's
operators. One that starts with - goes after --. In a file of Python, expressions
are Python's, and with none the local variables are printed.

Each --and starts another statement, with expressions, --if and --return of its
own. With --return, the line comes when the call returns, and $return is the result.`,
		Example: `  reprise log parse.c:120 depth 'node->name'
  reprise log server-0 handle 'req.path' --if 'status >= 500' --backtrace
  reprise log push item --and pop --return --if '$return == 0'`,
		RunE: o.run,
	}
	o.addFlags(cmd)
	f, current := cmd.Flags(), func() *statementFlags { return &o.statements[len(o.statements)-1] }
	f.Func("and", "also print at this `LOCATION`", func(location string) error {
		o.statements = append(o.statements, statementFlags{location: location, start: f.NArg()})
		return nil
	})
	f.Func("if", "print only where this `CONDITION` holds", func(condition string) error {
		current().condition = condition
		return nil
	})
	f.BoolFunc("return", "print when the call returns, with its result", func(value string) (err error) {
		current().returns, err = strconv.ParseBool(value)
		return err
	})
	return cmd
}

// parse divides the arguments into the name of a trace, if there is one, and the statements.
func (o *logOptions) parse(args []string) (name []string, statements []query.Statement, err error) {
	end := func(i int) int {
		if i+1 < len(o.statements) {
			return o.statements[i+1].start
		}
		return len(args)
	}
	if end(0) == 0 {
		return nil, nil, errors.New("name a location, such as main.c:12 or main")
	}
	if end(0) > 1 && namesTrace(args[0]) {
		name = args[:1]
	}
	o.statements[0].location, o.statements[0].start = args[len(name)], len(name)+1
	for i, flags := range o.statements {
		st := query.Statement{Return: flags.returns}
		st.Breakpoint, err = parseBreakpoint(flags.location, flags.condition)
		if err != nil {
			return nil, nil, err
		}
		for _, text := range args[flags.start:end(i)] {
			e, err := expr.ParseAt(st.Location, text)
			if err != nil {
				return nil, nil, err
			}
			st.Exprs = append(st.Exprs, e)
		}
		statements = append(statements, st)
	}
	return name, statements, nil
}

func (o *logOptions) run(cmd *cobra.Command, args []string) error {
	name, statements, err := o.parse(args)
	if err != nil {
		return usageError(cmd, err)
	}
	return o.sweep(cmd, name, "pass", "passes", func(s *session.Session, q query.Options, print printResult) error {
		return query.LogInParts(cmd.Context(), s, q, statements, func(p *query.Pass) error {
			var line strings.Builder
			if p.Returned {
				line.WriteString("return from ")
			}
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

var traceLike = pattern.Lazy(`^(\.{0,2}/[^:]*|[^:]*-\d+/?)$`)

// namesTrace tells a trace from a location, though a program or a folder may be named as a function is.
// What only looks like a trace counts too, so that the error is about the trace.
func namesTrace(arg string) bool {
	if path, err := store.Find(arg); err == nil {
		_, notFolder := os.Stat(filepath.Join(path, "events"))
		if info, err := os.Stat(path); notFolder == nil || err == nil && info.Mode().IsRegular() && info.Mode()&0o100 == 0 { // or a pack
			return true
		}
	}
	return traceLike().MatchString(arg)
}
