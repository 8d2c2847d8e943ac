package clients_test

import (
	"bufio"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// TestEditorDrivesGDB does over GDB/MI what the C/C++ extension does with the examples.
func TestEditorDrivesGDB(t *testing.T) {
	b := newBox(t)
	var tasks struct {
		Tasks []struct {
			Label, Command string
			Args           []string
			ProblemMatcher struct {
				Background struct{ BeginsPattern, EndsPattern string }
			}
		}
	}
	var launch struct {
		Configurations []struct {
			Program, MIMode, MIDebuggerServerAddress, PreLaunchTask string
			SetupCommands                                           []struct{ Text string }
		}
	}
	const examplePort = "50505"
	b.Must("gcc", "-g", b.Copy("testdata/total.c"))
	b.Run("reprise", "record", "./a.out")

	b.readExample("c/tasks.json", &tasks, examplePort, "0")
	task := tasks.Tasks[0]
	cmd := b.Command(task.Command, task.Args...)
	stderr, err := cmd.StderrPipe()
	check(t, err)
	server, announcement := b.Start(cmd), bufio.NewScanner(stderr)
	scanTo(t, announcement, task.ProblemMatcher.Background.BeginsPattern)
	ready := scanTo(t, announcement, task.ProblemMatcher.Background.EndsPattern)
	b.readExample("c/launch.json", &launch, examplePort, regexp.MustCompile(`:(\d+)'`).FindStringSubmatch(ready)[1])
	config := launch.Configurations[0]
	if config.PreLaunchTask != task.Label {
		t.Errorf("there is no task %q", config.PreLaunchTask)
	}

	cmd = b.Command(config.MIMode, "--interpreter=mi", "-nx")
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	gdb, replies := b.Start(cmd), bufio.NewScanner(stdout)
	do := func(command, last string, want ...string) {
		t.Helper()
		fmt.Fprintln(stdin, command)
		expect(t, scanTo(t, replies, `^\^error|^`+regexp.QuoteMeta(last)), append([]string{last}, want...)...)
	}
	do("-gdb-set mi-async on", "^done")
	for _, setup := range config.SetupCommands {
		do(setup.Text, "^done")
	}
	do("-file-exec-and-symbols "+config.Program, "^done")
	do("-target-select remote "+config.MIDebuggerServerAddress, "^connected")
	do("-break-insert -f total.c:7", "^done")
	do("-exec-continue", "*stopped", `line="7"`)
	do("-data-evaluate-expression total", "^done", `"6"`)
	do("-break-watch total", "^done")
	do(`-interpreter-exec console "reverse-continue"`, "*stopped", `old="6",new="3"`, `line="6"`)
	do("-stack-list-variables --all-values", "^done", `name="i",value="3"`)
	do("-exec-next --reverse", "*stopped", `line="6"`)
	do("-exec-next --reverse", "*stopped", `line="5"`)
	do("-gdb-exit", "^exit")
	expectStatus(t, gdb.Wait(), 0)
	expectStatus(t, server.Wait(), 0)
}

// scanTo returns the next line that matches.
func scanTo(t *testing.T, lines *bufio.Scanner, pattern string) string {
	t.Helper()
	var passed []string
	for wanted := regexp.MustCompile(pattern); lines.Scan(); passed = append(passed, lines.Text()) {
		if wanted.MatchString(lines.Text()) {
			return lines.Text()
		}
	}
	t.Fatalf("no line matches %s:\n%s", pattern, strings.Join(passed, "\n"))
	return ""
}
