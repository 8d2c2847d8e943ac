package layout

import (
	"slices"
	"strings"
	"testing"
)

const module = "github.com/reprise-dev/reprise/"

// layers lists folders from the top down. A package belongs to the deepest folder
// that holds it, and may import from its own layer and from those below.
var layers = [][]string{
	{"cmd", "bench", "internal/testkit"},
	{"internal/cli"},
	{"internal/frontend"},
	{"internal/analysis"},
	{"internal/session"},
	{"internal/symbols"},
	{"internal/timeline"},
	{record, replay},
	{"internal/moment"},
	{"internal/probe", "internal/x86/bytecode"}, // conditions are compiled for probes
	{"internal/agent"},
	{"internal/x86"},
	{"internal/trace"},
	{"internal/tracee", "internal/signals"},
	{"internal/linux", "internal/diag", "internal/safetext", "internal/pattern"},
}

const record, replay = "internal/record", "internal/replay"

func within(pkg, folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") }

// layerOf returns an index into layers, or -1.
func layerOf(pkg string) int {
	layer, deepest := -1, ""
	for i, folders := range layers {
		for _, folder := range folders {
			if within(pkg, folder) && len(folder) > len(deepest) {
				layer, deepest = i, folder
			}
		}
	}
	return layer
}

// objection says why one package may not import another, or is empty.
func objection(from, to string) string {
	switch {
	case layerOf(to) < layerOf(from):
		return "imports must point down the layers"
	case within(from, record) && within(to, replay), within(from, replay) && within(to, record):
		return "recording and replay share only the trace"
	case within(from, record) && to == record:
		return "a part of the recorder must not know the whole"
	}
	return ""
}

func TestImportsPointDown(t *testing.T) {
	positions, files := sources(t)
	var homeless []string
	for _, f := range files {
		if layerOf(f.dir) < 0 {
			homeless = append(homeless, f.dir)
		}
		for _, spec := range f.Imports {
			to, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if why := objection(f.dir, to); ours && why != "" {
				t.Errorf("%v imports %s: %s", positions.Position(spec.Pos()), to, why)
			}
		}
	}
	if slices.Sort(homeless); len(homeless) > 0 {
		t.Errorf("give these packages a place in layers: %v", slices.Compact(homeless))
	}
}

func TestObjections(t *testing.T) {
	for _, c := range []struct {
		from, to string
		allowed  bool
	}{
		{"cli", "linux", true},
		{"record", "record/snapshot", true},
		{"record/flight", "record/snapshot", true},
		{"trace", "tracee", true},
		{"tracee", "trace", false},
		{"symbols/expr", "analysis/query", false},
		{"x86/patch", "probe", false},
		{"record/snapshot", "replay", false},
		{"replay", "record/snapshot", false},
		{"record/snapshot", "record", false},
		{"cli", "unplaced", false},
	} {
		if why := objection("internal/"+c.from, "internal/"+c.to); (why == "") != c.allowed {
			t.Errorf("%s importing %s: allowed should be %v, and the objection is %q", c.from, c.to, c.allowed, why)
		}
	}
}
