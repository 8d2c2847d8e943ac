package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

type lsOptions struct{ long, byTime, reverse, json bool }

func newLsCommand() *cobra.Command {
	var o lsOptions
	cmd := &cobra.Command{
		Use:   "ls [FOLDER|PACK]",
		Short: "List traces",
		Long: `List the traces in a folder. The default is the first of $REPRISE_TRACE_DIR,
$_RR_TRACE_DIR, $XDG_DATA_HOME/reprise and ~/.local/share/reprise.

A trace's size includes the files that it shares with other traces.`,
		Args: atMostArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			entries, err := o.list(args)
			if err != nil {
				return err
			}
			return o.print(bufio.NewWriter(cmd.OutOrStdout()), entries)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&o.long, "long", "l", false, "also show the size, date, outcome and command")
	flags.BoolVarP(&o.byTime, "time", "t", false, "sort by time, newest first")
	flags.BoolVarP(&o.reverse, "reverse", "r", false, "reverse the order")
	flags.BoolVar(&o.json, "json", false, "print one JSON object per trace")
	return cmd
}

type lsEntry struct {
	Name    string    `json:"name"`
	Path    string    `json:"path"`
	Size    int64     `json:"size"`
	Started time.Time `json:"started,omitzero"`
	State   string    `json:"state"` // complete, incomplete, recording or unreadable
	Events  trace.Seq `json:"events"`
	ending
	Argv  []string `json:"argv,omitempty"`
	Dir   string   `json:"dir,omitempty"`
	Error string   `json:"error,omitempty"`

	outcome string // ending in words
}

func (o lsOptions) list(args []string) ([]lsEntry, error) {
	root := store.Root()
	if len(args) > 0 {
		root = args[0]
	}
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	dirs, err := store.List(root)
	if store.IsPack(root) {
		dirs, err = []string{root}, nil
	}
	nothingRecorded := len(args) == 0 && errors.Is(err, fs.ErrNotExist)
	if err != nil && !nothingRecorded {
		return nil, fmt.Errorf("cannot list traces: %w", err)
	}
	entries := make([]lsEntry, len(dirs))
	for i, dir := range dirs {
		entries[i] = lsEntry{Name: filepath.Base(dir), Path: dir}
		if o.long || o.byTime || o.json {
			entries[i].inspect()
		}
	}
	slices.SortFunc(entries, func(a, b lsEntry) int {
		if o.byTime && !a.Started.Equal(b.Started) {
			return b.Started.Compare(a.Started)
		}
		return store.CompareNames(a.Name, b.Name)
	})
	if o.reverse {
		slices.Reverse(entries)
	}
	return entries, nil
}

func (e *lsEntry) inspect() {
	e.Size = store.Size(e.Path)
	t, err := openTrace([]string{e.Path})
	if err != nil {
		e.State, e.Error = "unreadable", err.Error()
		return
	}
	defer t.Close()
	e.Started, e.Events, e.Argv = time.Unix(0, t.Header.Started), t.Last, t.Header.Argv
	e.Dir = t.Header.Dir
	switch {
	case t.Complete:
		e.State = "complete"
	case trace.Recording(e.Path):
		e.State = "recording"
	default:
		e.State = "incomplete"
	}
	if len(t.Processes) > 0 && t.Processes[0].Last != 0 {
		e.ending, e.outcome = endingOf(t.Processes[0].Status), linux.FormatStatus(t.Processes[0].Status, linux.KilledBy)
	}
}

func (o lsOptions) print(out *bufio.Writer, entries []lsEntry) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, e := range entries {
		switch {
		case o.json:
			if err := writeJSON(out, e); err != nil {
				return err
			}
		case o.long:
			fmt.Fprintln(table, e.longLine())
		default:
			fmt.Fprintln(out, printable(e.Name))
		}
	}
	return cmp.Or(table.Flush(), out.Flush())
}

func (e lsEntry) longLine() string {
	date, outcome := "-", e.State
	if !e.Started.IsZero() {
		date = e.Started.Format(time.DateTime)
	}
	if e.State == "complete" && e.outcome != "" {
		outcome = e.outcome
	}
	command := cmp.Or(commandLine(e.Argv), "-")
	// go test runs each package's program in that package's folder, under a name that may be shared.
	if len(e.Argv) > 0 && strings.HasSuffix(e.Argv[0], ".test") {
		command += " (in " + printable(e.Dir) + ")"
	}
	return fmt.Sprintf("%s\t%7s\t%s\t%s\t%s", printable(e.Name), humanSize(e.Size), date, outcome, command)
}
