package testkit

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

// builds maps a build command to the function that runs it once.
var builds sync.Map

// Reprise returns the path of reprise, built once per test run, or else $REPRISE_TEST_BINARY.
func Reprise(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("REPRISE_TEST_BINARY"); path != "" {
		return path
	}
	noteSources()
	return build(t, "reprise", []string{"go", "build", "-buildvcs=false"}, "github.com/reprise-dev/reprise/cmd/reprise")
}

// noteSources looks at reprise's source files, since go test reuses a result
// until a file that the test itself has looked at changes.
var noteSources = sync.OnceFunc(func() {
	_, self, _, _ := runtime.Caller(0)
	for _, top := range []string{"../../cmd", ".."} {
		_ = filepath.Walk(filepath.Join(filepath.Dir(self), top), func(string, os.FileInfo, error) error { return nil })
	}
})

// Compile builds a .c, .cc, .go or .rs file once per test run and returns the executable's path.
// C and C++ get -g -O1 -pthread, which later flags override.
func Compile(t testing.TB, source string, flags ...string) string {
	t.Helper()
	compiler, ok := map[string]string{".c": "gcc", ".cc": "g++", ".go": "go", ".rs": "rustc"}[filepath.Ext(source)]
	if !ok {
		t.Fatalf("no compiler for %s", source)
	}
	return CompileWith(t, compiler, source, flags...)
}

// Shared copies a file, once per test run, to where the unprivileged user can read it, and returns that path.
func Shared(t testing.TB, file string) string {
	t.Helper()
	path := filepath.Join(root, filepath.Base(file))
	once, _ := builds.LoadOrStore(path, sync.OnceValue(func() error {
		content, err := os.ReadFile(file)
		return cmp.Or(err, os.WriteFile(path, content, 0o644))
	}))
	check(t, once.(func() error)())
	return path
}

// CompileWith is Compile with a chosen compiler, such as musl-gcc.
func CompileWith(t testing.TB, compiler, source string, flags ...string) string {
	t.Helper()
	source, err := filepath.Abs(source)
	check(t, err)
	name := strings.TrimSuffix(filepath.Base(source), filepath.Ext(source))
	flags = append(Width(compiler), flags...)
	switch compiler {
	case "go":
		return build(t, name, append([]string{"go", "build", "-buildvcs=false"}, flags...), source)
	case "rustc":
		return build(t, name, append([]string{"rustc", "-g"}, flags...), source)
	}
	// Libraries among the flags must follow the source.
	return build(t, name, []string{compiler, "-g", "-O1", "-pthread"}, append([]string{source}, flags...)...)
}

func build(t testing.TB, name string, command []string, inputs ...string) string {
	t.Helper()
	if root == "" {
		t.Fatal("TestMain must call testkit.Main")
	}
	// With $REPRISE_TEST_PROGRAMS, one run builds for another that has no compilers.
	key, kept := fmt.Sprint(command, inputs), os.Getenv("REPRISE_TEST_PROGRAMS")
	dir := filepath.Join(cmp.Or(kept, root), fmt.Sprintf("bin-%.6x", sha256.Sum256([]byte(key))))
	path := filepath.Join(dir, name)
	if _, err := exec.LookPath(command[0]); err != nil {
		if _, err := os.Stat(path); err != nil {
			missing(t, command[0])
		}
		return path
	}
	once, _ := builds.LoadOrStore(key, sync.OnceValue(func() error {
		err := os.MkdirAll(dir, 0o755)
		if err != nil {
			return err
		}
		cmd := exec.Command(command[0], slices.Concat(command[1:], []string{"-o", path}, inputs)...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		if i := slices.Index(cmd.Args, go386); i >= 0 {
			cmd.Args, cmd.Env = slices.Delete(cmd.Args, i, i+1), append(cmd.Env, go386)
		}
		var out strings.Builder
		cmd.Stdout, cmd.Stderr = &out, &out
		if err = spawn(cmd); err == nil {
			err = cmd.Wait()
		}
		if err != nil {
			return fmt.Errorf("%v: %w\n%s", cmd, err, &out)
		}
		return os.Chmod(dir, 0o755)
	}))
	check(t, once.(func() error)())
	return path
}
