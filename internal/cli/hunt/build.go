package hunt

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/session"
)

// "go test" and "cargo test" can both have another program start their test programs. Given reprise's NoteCommand for that,
// they build as usual and say what they would have run, with which arguments and environment, and where.

// NoteCommand is the hidden command of reprise's that must call NoteTest with its arguments.
const NoteCommand = "note-test"

const noteName = "command.json"

var (
	// With one of these flags, the tool does not run test programs as usual, and is recorded whole.
	goOtherwise    = pattern.Lazy(`^--?(c|n|exec|fuzz|h|help)(=|$)`)
	cargoOtherwise = pattern.Lazy(`^(--doc|--no-run|-h|--help)$`)
	cargoTarget    = pattern.Lazy(`^--(lib|bins?|examples?|tests?|bench|benches|all-targets)(=|$)`)
	// goOwnFiles matches the flags that name files in the folder that go test removes.
	goOwnFiles = pattern.Lazy(`^-test\.(gocoverdir|coverprofile|testlogfile)=`)
	goLinkFlag = pattern.Lazy(`^--?ldflags(=|$)`)
)

// keepDebugInfo undoes the flags with which go test strips a test program.
const keepDebugInfo = "-s=false -w=false"

// NoteTest notes in a new folder under dir how a build tool has asked for a test program to be run.
func NoteTest(dir string, argv []string) error {
	dir, err := os.MkdirTemp(dir, "")
	if err != nil {
		return err
	}
	c := &command{Argv: slices.DeleteFunc(argv, goOwnFiles().MatchString), Env: os.Environ()}
	c.Dir, err = os.Getwd()
	if err != nil {
		return err
	}
	if strings.HasSuffix(argv[0], ".test") { // go test is about to delete it
		program, err := os.ReadFile(argv[0])
		c.Argv[0] = filepath.Join(dir, filepath.Base(argv[0]))
		if err == nil {
			err = os.WriteFile(c.Argv[0], program, 0o700)
		}
		if err != nil {
			return err
		}
	}
	text, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, noteName), text, 0o600)
}

// buildArguments returns the arguments with which a build tool starts its tests through runner, or nil if argv is no such tool's.
func buildArguments(argv, runner []string) []string {
	tool, args := filepath.Base(argv[0]), argv[1:]
	verb := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "+") }) // as in "cargo +nightly test"
	if verb < 0 || args[verb] != "test" {
		return nil
	}
	before, after := args[:verb+1], slices.Clone(args[verb+1:])
	own := after // the tool's, and not the test program's
	if i := slices.IndexFunc(after, func(arg string) bool { return arg == "--" || arg == "-args" }); i >= 0 {
		own = after[:i]
	}
	switch {
	case tool == "go" && !slices.ContainsFunc(own, goOtherwise().MatchString):
		if len(after) > 1 && after[0] == "-C" { // it must come first
			before, after, own = args[:verb+3], after[2:], own[2:]
		}
		ours := []string{"-count=1", "-exec", `"` + strings.Join(runner, `" "`) + `"`}
		if !extendLinkFlags(own) {
			ours = append(ours, "-ldflags="+keepDebugInfo+" "+savedLinkFlags())
		}
		return slices.Concat(before, ours, after)
	case tool == "cargo" && !slices.ContainsFunc(own, cargoOtherwise().MatchString):
		list, _ := json.Marshal(runner) // which is TOML too
		ours := []string{"--config", `target."cfg(all())".runner=` + string(list)}
		if !slices.ContainsFunc(own, cargoTarget().MatchString) { // examples in documentation are left out
			ours = append(ours, "--tests")
		}
		return slices.Concat(before, ours, after)
	}
	return nil
}

// extendLinkFlags adds keepDebugInfo to each -ldflags among args, since the last one replaces the others. It reports whether there is any.
func extendLinkFlags(args []string) (found bool) {
	for i, arg := range args {
		if !goLinkFlag().MatchString(arg) {
			continue
		}
		if !strings.Contains(arg, "=") {
			i = min(i+1, len(args)-1)
		}
		args[i], found = args[i]+" "+keepDebugInfo, true
	}
	return found
}

// savedLinkFlags returns the value of -ldflags in GOFLAGS, which ours would hide.
func savedLinkFlags() (value string) {
	for _, flag := range regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`).FindAllString(uncachedGoFlags(), -1) {
		if flag = strings.Trim(flag, `'"`); goLinkFlag().MatchString(flag) {
			_, value, _ = strings.Cut(flag, "=")
		}
	}
	return value
}

// findCommands lists what is to be recorded: the test programs of a build tool, or else the command as it was given.
func (h *hunter) findCommands(ctx context.Context) error {
	env, notes := append(os.Environ(), "GOFLAGS="+uncachedGoFlags()), filepath.Join(h.work, "tests")
	args := buildArguments(h.Argv, []string{h.recorder, NoteCommand, notes})
	if args == nil {
		h.commands = []*command{{Argv: h.Argv, Env: env}}
		return nil
	}
	if err := os.Mkdir(notes, 0o700); err != nil {
		return err
	}
	var log bytes.Buffer
	build := exec.CommandContext(ctx, h.Argv[0], args...)
	build.Env, build.Stdout, build.Stderr = env, &log, &log
	build.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	ended, err := session.Start(build)
	if err == nil {
		err = <-ended
	}
	files, _ := os.ReadDir(notes) // we have just made it
	if err != nil || len(files) == 0 {
		_, _ = log.WriteTo(h.BuildLog)
	}
	if err != nil {
		return fmt.Errorf("%s could not build the tests: %w", h.Argv[0], err)
	} else if len(files) == 0 {
		return fmt.Errorf("%s started no test program through reprise; name a package that has tests, or hunt the test program itself", h.Argv[0])
	}
	for _, entry := range files {
		c := &command{}
		text, err := os.ReadFile(filepath.Join(notes, entry.Name(), noteName))
		if err == nil {
			err = json.Unmarshal(text, c)
		}
		if err != nil {
			return err
		}
		h.commands = append(h.commands, c)
	}
	slices.SortFunc(h.commands, func(a, b *command) int {
		return strings.Compare(a.Dir+filepath.Base(a.Argv[0]), b.Dir+filepath.Base(b.Argv[0]))
	})
	return nil
}
