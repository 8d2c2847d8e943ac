package gdb

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/reprise-dev/reprise/internal/trace/store"
)

// InitScript defines reprise's commands in GDB.
//
//go:embed init.gdb
var InitScript string

// launchedScript has the hooks that would get in the way of a GDB that also debugs live programs.
const launchedScript = `define hook-next
  reprise-line-steps over
end
define hook-step
  reprise-line-steps into
end
`

// With its default platform, LLDB takes the recorded pid for that of a live process.
const lldbScript = `platform select remote-linux
command regex monitor 's/(.*)/process plugin packet monitor %1/'
command alias when monitor when
command alias checkpoint monitor checkpoint
settings set plugin.process.gdb-remote.packet-timeout 100000
`

// IsLLDB judges a debugger by its file name.
func IsLLDB(debugger string) bool { return strings.Contains(filepath.Base(debugger), "lldb") }

// Arguments returns those that open a debugger on the server. The user's come after the connection is made.
func (srv *Server) Arguments(debugger, address string, user []string) ([]string, error) {
	path, err := srv.Files.tempPath("", "commands")
	if err != nil {
		return nil, fmt.Errorf("cannot write the debugger's script: %w; check TMPDIR", err)
	}
	script, exe := InitScript+launchedScript, srv.Files.Executable(srv.Root.Space().Space)
	// Redefining one of GDB's commands asks a question.
	args := []string{"-l", "10000", "-ex", "with confirm off -- source " + path, "-ex", "set sysroot " + srv.sysroot(),
		"-ex", "target extended-remote " + address, exe}
	args = append(gdbPaths(srv.Files.tree), args...)
	if IsLLDB(debugger) {
		script, args = lldbScript+lldbPaths(srv.Files.tree), []string{"--source-quietly", "-S", path, "-o", "gdb-remote " + address, "-f", exe}
	}
	return append(args, user...), os.WriteFile(path, []byte(script), 0o600)
}

// LaunchLine tells how to connect, in rr's words, which Delve and editors parse.
func (srv *Server) LaunchLine(address string) string {
	quote := strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace
	paths := ""
	for _, arg := range gdbPaths(srv.Files.tree) {
		paths += "'" + quote(arg) + "' "
	}
	return fmt.Sprintf("Launch debugger with\n  'gdb' '-l' '10000' %s'-ex' 'set sysroot %s' '-ex' 'target extended-remote %s' '%s' \n",
		paths, srv.sysroot(), address, quote(srv.Files.Executable(srv.Root.Space().Space)))
}

// sysroot has GDB fetch files through the server only when it must, since that is slower.
func (srv *Server) sysroot() string {
	if srv.Files.loadersUnchanged(srv.Root.Process()) {
		return "/"
	}
	return "target:"
}

// gdbPaths returns the arguments that lead GDB to a pack's debug files and sources, before it reads the program.
func gdbPaths(tree store.Tree) (args []string) {
	if tree.Debug != "" {
		args = append(args, "-iex", "set debug-file-directory "+tree.Debug+":/usr/lib/debug")
	}
	if tree.Sources != "" {
		args = append(args, "-iex", `directory "`+tree.Relative+`" "`+tree.Sources+`"`)
	}
	for _, path := range tree.Moved {
		args = append(args, "-iex", fmt.Sprintf(`set substitute-path "%s" "%s"`, path, tree.Sources+path))
	}
	return args
}

func lldbPaths(tree store.Tree) (script string) {
	if tree.Debug != "" {
		script = fmt.Sprintf("settings append target.debug-file-search-paths \"%s\"\n", tree.Debug)
	}
	for _, path := range tree.Moved {
		script += fmt.Sprintf("settings append target.source-map \"%s\" \"%s\"\n", path, tree.Sources+path)
	}
	return script
}
