package cli

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func init() { commands = append(commands, newManualCommand) }

func newManualCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "manual",
		Short: `Print the manual page, for "man -l -"`,
		Args:  atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := bufio.NewWriter(cmd.OutOrStdout())
			writeManual(out, cmd.Root())
			return out.Flush()
		},
	}
}

const manualHead = `.TH REPRISE 1 "" "reprise %s" "User Commands"
.SH NAME
reprise \- record a program's execution and replay it exactly
.SH SYNOPSIS
.B reprise
.I COMMAND
.RI [ ARGUMENT ...]
.SH DESCRIPTION
.B reprise record
runs a program and writes a trace.
.B reprise replay
runs it again, exactly as before, under a debugger that can go forwards and backwards.
.PP
Called through a link named
.BR rr ,
reprise takes rr's command line.
Called as
.BR reprise\-dlv ,
it is
.BR "reprise dlv" .
.SH COMMANDS
`

const manualTail = `.SH ENVIRONMENT
.TP
.BR REPRISE_TRACE_DIR ", " _RR_TRACE_DIR
The folder for traces, by default
.I $XDG_DATA_HOME/reprise
or
.IR ~/.local/share/reprise .
.TP
.B REPRISE_LOG
Diagnostics to write, separated by commas: events, stops, moments, packets, all, steps=FIRST\-LAST, file=PATH.
.SH EXIT STATUS
.B record
ends as the program did, and
.B replay
as the debugger did. Otherwise:
.TP
1
A usage error, or any failure not listed here.
.TP
2
An unknown process or event, or flags that conflict.
.TP
4
\-k without \-s.
.TP
65
A missing, damaged or foreign trace.
.TP
69
The program could not be started.
.TP
70
The recording could not go on.
.SH SEE ALSO
.BR gdb (1),
.BR lldb (1),
.I /usr/share/doc/reprise
`

func writeManual(w io.Writer, root *cobra.Command) {
	fmt.Fprintf(w, manualHead, roff(version()))
	for _, cmd := range root.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		about := cmd.Long
		if about == "" || cmd.HasSubCommands() {
			about = cmd.Short + "."
		}
		use := cmd.Use
		for i, sub := range cmd.Commands() {
			use += [...]string{" ", "|"}[min(i, 1)] + sub.Name()
		}
		fmt.Fprintf(w, ".SS \"reprise %s\"\n%s\n", roff(use), roff(about))
		cmd.Flags().VisitAll(func(f *pflag.Flag) { writeManualFlag(w, f) })
	}
	fmt.Fprint(w, manualTail)
}

func writeManualFlag(w io.Writer, f *pflag.Flag) {
	if f.Hidden || f.Name == "help" {
		return
	}
	names := "--" + f.Name
	if f.Shorthand != "" {
		names = "-" + f.Shorthand + ", " + names
	}
	value, usage := pflag.UnquoteUsage(f)
	fmt.Fprintf(w, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(names), roff(value), roff(usage))
}

// roff escapes text, in which a blank line starts a paragraph.
func roff(text string) string {
	lines := strings.Split(strings.NewReplacer(`\`, `\e`, "-", `\-`, `"`, `\(dq`).Replace(text), "\n")
	for i, line := range lines {
		if line == "" && len(lines) > 1 {
			lines[i] = ".PP"
		} else if strings.HasPrefix(line, ".") || strings.HasPrefix(line, "'") {
			lines[i] = `\&` + line
		}
	}
	return strings.Join(lines, "\n")
}
