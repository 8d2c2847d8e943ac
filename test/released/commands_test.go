package released

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// readPinned returns the sections of a file: each heading, with the indented lines under it.
func readPinned(t *testing.T, path string) map[string][]string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	sections, heading := map[string][]string{}, ""
	for line := range strings.Lines(string(text)) {
		switch content := strings.TrimSpace(line); {
		case content == "" || content[0] == '#':
		case line[0] == '\t':
			sections[heading] = append(sections[heading], content)
		default:
			heading, sections[content] = content, nil
		}
	}
	return sections
}

func TestCommandsAndFlags(t *testing.T) {
	t.Parallel()
	for command, flags := range readPinned(t, "testdata/commands.txt") {
		t.Run(command, func(t *testing.T) {
			box, words := testkit.New(t), strings.Fields(command)[1:]
			help := box.Must("reprise", append([]string{"help"}, words...)...).Stdout
			contains(t, help, "Usage:\n  "+command)
			for _, flag := range flags {
				checkFlag(t, box, words, help, strings.Fields(flag))
			}
		})
	}
}

// checkFlag misuses a flag, since the complaint shows how it is parsed, and nothing runs.
func checkFlag(t *testing.T, box *testkit.Sandbox, command []string, help string, flag []string) {
	t.Helper()
	spellings := slices.DeleteFunc(slices.Clone(flag), func(word string) bool { return word[0] != '-' })
	slices.Reverse(spellings)
	both := strings.Join(spellings, ", ")
	if !slices.Contains(flag, "hidden") && !regexp.MustCompile(`(?m)^ +(-\w, )?`+both+` `).MatchString(help) {
		t.Errorf("the help does not list %s:\n%s", both, help)
	}
	for _, spelling := range spellings {
		arg, want := spelling+"=maybe", both+`" flag: strconv.ParseBool`
		if slices.Contains(flag, "VALUE") {
			arg, want = spelling, "flag needs an argument"
		}
		if r := box.Run("reprise", append(slices.Clone(command), arg)...); !strings.Contains(r.Stderr, want) {
			t.Errorf("%s should give %q: %v", arg, want, r)
		}
	}
}

// TestExitStatuses leaves out 70, which takes a full disk: TestFullDisk has that.
func TestExitStatuses(t *testing.T) {
	t.Parallel()
	box := withFixtures(t)
	box.Write("damaged.pack", "not a pack")
	box.Write("exit7", "#!/bin/sh\nexit 7\n")
	for status, commands := range map[int][]string{
		0: {
			"--help", "--version", "doctor", "gc", "gdbinit", "manual", "ls", "record true", "hunt -n 1 true",
			"replay -a ./threads", "explain ./threads", "grep ./threads tick",
		},
		1: {
			"no-such-command", "dump --no-such-flag", "ps ./threads extra", "record", "record -o threads true",
			"grep ./threads no-such-line", "log ./threads no_such_function", "hunt -n 1 ./exit7",
		},
		2: {
			"replay -a -p no-such-process ./threads", "replay -g 1000 ./threads", "replay -e -g 1 ./threads",
			"explain --from 1000 ./threads", "log --to 1 ./window tick", "grep -p no-such-process ./threads tick",
			"hunt ./missing", "hunt --no-such-flag true",
		},
		4: {"replay -k ./threads"},
		7: {"record ./exit7", "replay -d ./exit7 ./threads"},
		65: {
			"replay -a ./missing", "dump ./missing", "ps ./missing", "explain ./missing", "view ./missing", "grep ./missing x",
			"log ./missing main", "writes ./missing x", "pack ./missing -o new.pack", "rm ./missing", "replay -a ./damaged.pack",
		},
		69: {"record ./missing"},
	} {
		for _, command := range commands {
			if r := box.Run("reprise", strings.Fields(command)...); r.Status != status {
				t.Errorf("reprise %s should exit with %d: %v", command, status, r)
			}
		}
	}
}
