// Package rrcompat describes rr's command line, and what reprise does with each part
// of it. Nothing is dropped silently unless the table says that it means nothing here.
package rrcompat

// VersionLine is all that clients may be told: Delve reads anything after the third number as version 0.
const VersionLine = "rr version 5.9.0"

// Support is what reprise does with a flag or a command.
type Support string

// The kinds of support.
const (
	Works   Support = "works"
	Ignored Support = "ignored" // accepted, and means nothing here
	Refused Support = "refused"
)

// A Flag is one of rr's options.
type Flag struct {
	Short, Long string
	Value       string // its name, if the flag takes one
	Support     Support
	Note        string // the effect, or else the reason
}

// String gives both spellings.
func (f Flag) String() string {
	if f.Short == "" {
		return "--" + f.Long
	}
	return "-" + f.Short + "/--" + f.Long
}

const (
	noCounters = "reprise uses no performance counters"
	noPreload  = "reprise preloads no library"
	noMasks    = "the CPU features that a program sees cannot be chosen"
	noChoice   = "--chaos is the only other way to schedule"
	noFiles    = "reprise decides for itself how to store files"
)

// Global flags go before or after any command, unless the command has its own row.
var Global = []Flag{
	{"N", "version", "", Works, "prints the version"},
	{"M", "mark-stdio", "", Ignored, "it matters only to record and replay"},
	{"", "disable-cpuid-faulting", "", Ignored, "it matters only to record"},
	{"S", "suppress-environment-warnings", "", Ignored, "there are no such warnings"},
	{"F", "force-things", "", Ignored, "there is nothing to force"},
	{"E", "fatal-errors", "", Ignored, "errors are always fatal"},
	{"A", "microarch", "NAME", Ignored, noCounters},
	{"", "log", "SPEC", Ignored, "REPRISE_LOG selects diagnostics"},
}

// Flags holds each command's own flags.
var Flags = map[string][]Flag{
	"record": {
		{"o", "output-trace-dir", "DIR", Works, "writes the trace to a new folder"},
		{"p", "print-trace-dir", "FD", Works, "writes the trace's path to a descriptor, which the program does not inherit if it is above 2"},
		{"v", "env", "NAME=VALUE", Works, "sets a variable for the program"},
		{"w", "wait", "", Works, "waits for every process"},
		{"n", "no-syscall-buffer", "", Works, "stops at every system call"},
		{"", "disable-cpuid-faulting", "", Works, "records as on a machine that cannot trap cpuid"},
		{"", "nested", "MODE", Works, "inside a recording, error fails and ignore joins it; detach and release are refused there"},
		{"c", "num-cpu-ticks", "N", Ignored, noCounters},
		{"u", "cpu-unbound", "", Ignored, "reprise binds a program to a core only when it must"},
		{"", "no-preload", "", Ignored, noPreload},
		{"", "copy-preload-src", "", Ignored, noPreload},
		{"", "asan", "", Ignored, noPreload},
		{"", "tsan", "", Ignored, noPreload},
		{"", "no-file-cloning", "", Ignored, noFiles},
		{"", "no-read-cloning", "", Ignored, noFiles},
		{"", "syscall-buffer-size", "KB", Ignored, "the buffer's size is fixed"},
		{"", "syscall-buffer-sig", "SIGNAL", Ignored, "the buffer uses no signal"},
		{"h", "chaos", "", Works, "schedules so as to provoke concurrency bugs"},
		{"s", "always-switch", "", Refused, noChoice},
		{"", "num-cores", "N", Works, "tells the program of that many cores"},
		{"", "bind-to-cpu", "CPU", Refused, "run reprise under taskset instead"},
		{"M", "mark-stdio", "", Refused, "output is tagged only in replay"},
		{"i", "ignore-signal", "SIGNAL", Refused, "the program gets every signal that is sent to it"},
		{"t", "continue-through-signal", "SIGNAL", Refused, "a fatal signal always ends the program"},
		{"", "disable-avx-512", "", Refused, noMasks},
		{"", "disable-cpuid-features", "MASKS", Refused, noMasks},
		{"", "disable-cpuid-features-ext", "MASKS", Refused, noMasks},
		{"", "disable-cpuid-features-xsave", "MASK", Refused, noMasks},
		{"", "stap-sdt", "", Refused, "SystemTap probes are not enabled"},
		{"", "trace-id", "UUID", Refused, "a trace has no id; name it with -o"},
		{"", "setuid-sudo", "", Refused, "the program runs as the user who runs reprise"},
	},
	"replay": {
		{"a", "autopilot", "", Works, "replays with no debugger"},
		{"g", "goto", "EVENT", Works, "starts after an event, in reprise's numbering"},
		{"e", "goto-exit", "", Works, "starts at the end"},
		{"p", "onprocess", "PID", Works, "debugs a process, given by id or name, from its exec"},
		{"f", "onfork", "PID", Works, "debugs a process from its fork"},
		{"s", "dbgport", "PORT", Works, "waits for a debugger"},
		{"h", "dbghost", "ADDRESS", Works, "waits for a debugger on an address"},
		{"k", "keep-listening", "", Works, "waits for another debugger when one leaves"},
		{"d", "debugger", "PROGRAM", Works, "starts a GDB, an LLDB or Delve"},
		{"o", "debugger-option", "ARG", Works, "passes an argument to the debugger"},
		{"x", "gdb-x", "FILE", Works, "passes a script to the debugger"},
		{"i", "interpreter", "NAME", Works, "is passed to GDB"},
		{"", "fullname", "", Works, "is passed to GDB"},
		{"q", "no-redirect-output", "", Works, "does not echo the program's output"},
		{"M", "mark-stdio", "", Works, "tags the program's output"},
		{"", "serve-files", "", Ignored, "the debugger always gets the recorded files"},
		{"u", "cpu-unbound", "", Ignored, "reprise binds a replay to a core only when it must"},
		{"", "stats", "N", Ignored, "replay keeps no statistics"},
		{"", "tty", "FILE", Refused, "the program's output goes to reprise's own; redirect that, or use -q"},
	},
	"ls": {
		{"l", "long", "", Works, "shows details, in reprise's columns"},
		{"t", "time", "", Works, "sorts by time, newest first"},
		{"r", "reverse", "", Works, "reverses the order"},
	},
	"rm": {
		{"f", "force", "", Works, "also removes damaged traces"},
	},
}

// A Command is one of rr's subcommands.
type Command struct {
	Name    string
	Support Support
	Note    string
}

// Commands lists all of rr's.
var Commands = []Command{
	{"record", Works, ""},
	{"replay", Works, ""},
	{"ps", Works, "the same columns"},
	{"ls", Works, "one name on each line"},
	{"rm", Works, ""},
	{"gdbinit", Works, "reprise's own script, which needs no Python"},
	{"dump", Works, "with reprise's own flags and output"},
	{"pack", Works, "makes one file with -o; otherwise it does nothing, as a trace's folder holds all that it needs"},
	{"mv", Refused, "move the folder with mv"},
	{"traceinfo", Refused, "use ls --json"},
	{"lldbinit", Refused, "use replay -d lldb"},
	{"rerun", Refused, "REPRISE_LOG=steps=FIRST-LAST logs each instruction of a replay"},
	{"sources", Refused, "source files are not recorded"},
	{"explicit-sources", Refused, "source files are not recorded"},
	{"buildid", Refused, "use readelf -n"},
	{"filename", Refused, "use ps"},
	{"cpufeatures", Refused, noMasks},
}
