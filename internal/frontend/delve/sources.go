package delve

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/trace/store"
)

// withSources extends a command line that replays a pack, so that Delve's terminal shows the
// pack's sources. It writes a script in dir, which ends by running the user's own.
func withSources(argv []string, dir string) ([]string, error) {
	at := slices.Index(argv, "replay")
	headless := slices.ContainsFunc(argv, func(arg string) bool { return arg == "--headless" || arg == "--headless=true" })
	if at < 0 || headless {
		return argv, nil
	}
	var tree store.Tree
	for _, arg := range argv[at+1:] {
		tree = treeOf(arg)
		if tree.Sources != "" {
			break
		}
	}
	if tree.Sources == "" {
		return argv, nil
	}
	script := fmt.Sprintf("config substitute-path \"\" \"%s\"\n", tree.Relative)
	for _, path := range tree.Moved {
		script += fmt.Sprintf("config substitute-path \"%s\" \"%s\"\n", path, tree.Sources+path)
	}
	path := filepath.Join(dir, "init")
	ours := []string{argv[0], "--init", path}
	for i := 1; i < len(argv); i++ {
		if theirs, ok := strings.CutPrefix(argv[i], "--init="); ok {
			script += "source " + theirs + "\n"
		} else if argv[i] == "--init" && i+1 < len(argv) {
			i++
			script += "source " + argv[i] + "\n"
		} else {
			ours = append(ours, argv[i])
		}
	}
	return ours, os.WriteFile(path, []byte(script), 0o600)
}

// treeOf returns the zero Tree for an argument that names no trace. The replay reports a trace that cannot be opened.
func treeOf(arg string) store.Tree {
	t, err := store.Open(arg, func(size uint64) { fmt.Fprintf(os.Stderr, "reprise: unpacking %d MB\n", size>>20) })
	if err != nil {
		return store.Tree{}
	}
	defer t.Close()
	return store.TreeOf(t)
}
