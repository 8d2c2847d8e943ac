package query_test

import (
	"debug/elf"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// buildParts runs a script in which $build compiles a program of two units, and records ./parts.
func buildParts(t *testing.T, compiler, script string) recording {
	t.Parallel()
	r := recording{testkit.New(t), t, "testdata/parts.cc"}
	for _, tool := range []string{strings.Fields(compiler)[0], "dwz", "llvm-dwp-14"} {
		testkit.Need(t, tool)
	}
	r.Copy(r.source)
	build := fmt.Sprintf("%s -g -O2 -c parts.cc -o one.o; %[1]s -g -O2 -DSECOND -c parts.cc -o two.o; gcc one.o two.o -o parts", compiler)
	r.Must("sh", "-ec", "build() { "+build+"; }; "+script)
	r.Must("reprise", "record", "./parts")
	return r
}

func (r recording) expectParts(trace ...string) {
	r.t.Helper()
	r.expect(r.query(append(append([]string{"log"}, trace...), r.line("step"), "*b", "i", "geo::total", "hidden", "b->kind == geo::Round", "((geo::Box *)b)->high.y")...),
		"{low={x=1, y=2}, high={x=3, y=4}, kind=Round} 0 0 7 true 4", "{low={x=1, y=2}, high={x=4, y=4}, kind=Round} 1 4 8 true 4")
	passes := r.query(append(append([]string{"log"}, trace...), "geo::Box::area", "--backtrace")...)
	if len(passes) != 2 || len(passes[0].Backtrace) < 3 || passes[0].Backtrace[1].Function != "geo::grow" || passes[0].Backtrace[2].location() != r.line("grow") {
		r.t.Errorf("the inlined function has the passes %v", passes)
	}
}

func TestFormsOfDebugInformation(t *testing.T) {
	const packaged, shared = "build; llvm-dwp-14 -e parts -o parts.dwp; rm *.dwo", "build; cp parts twin; dwz -m common.debug parts twin"
	for _, c := range []struct{ compiler, script string }{
		{"g++ -gsplit-dwarf", "build"},
		{"g++ -gsplit-dwarf -gdwarf-4 -fdebug-types-section", "build"},
		{"g++ -gsplit-dwarf -gdwarf-4 -fdebug-types-section", "build; dwp -e parts; rm *.dwo"},
		{"g++ -fdebug-types-section", "build"},
		{"g++ -fdebug-types-section -gdwarf-4", "build"},
		{"g++ -gdwarf64 -gz", "build"},
		{"g++", shared},
		{"g++", shared + " --dwarf-5"},
		{"clang++-14 -gsplit-dwarf -gdwarf-4", "build"},
		{"clang++-14 -gsplit-dwarf -fdebug-types-section", packaged},
	} {
		t.Run(c.compiler, func(t *testing.T) {
			r := buildParts(t, c.compiler, c.script)
			r.expectParts()
			if c.script == "build" && c.compiler != "g++ -gsplit-dwarf" {
				return // Packing is slow, and the others cover each kind of file.
			}
			r.Must("reprise", "pack", "-o", "packed")
			r.Must("sh", "-c", "rm -f *.dwo *.dwp common.debug")
			r.expectParts("packed")
		})
	}
}

func TestASplitUnitFromAnotherBuildIsRefused(t *testing.T) {
	r := buildParts(t, "g++ -gsplit-dwarf", "build")
	r.Must("sh", "-ec", "sed -i s/low/other/g parts.cc; g++ -gsplit-dwarf -g -O2 -DSECOND -c parts.cc -o two.o")
	r.refuses("two.dwo, which is missing or from another build", "log", r.line("step"), "i")
}

func TestDebuginfod(t *testing.T) {
	r := buildParts(t, "g++", "build; cp parts twin; dwz -m common.debug parts twin; objcopy --only-keep-debug parts parts.debug; strip parts; mkdir served; mv *.debug served")
	files := map[string]string{}
	for _, name := range []string{"parts.debug", "common.debug"} {
		path := filepath.Join(r.Dir, "served", name)
		files["/buildid/"+buildID(t, path)+"/debuginfo"] = path
	}
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		requests.Add(1)
		if strings.HasPrefix(req.URL.Path, "/wrong/") {
			http.ServeFile(w, req, filepath.Join(r.Dir, "served", "common.debug"))
		} else if path, ok := files[req.URL.Path]; ok {
			http.ServeFile(w, req, path)
		} else {
			http.NotFound(w, req)
		}
	}))
	defer server.Close()
	r.refuses("has no debug information", "log", r.line("step"))
	r.Env = append(r.Env, "DEBUGINFOD_URLS="+server.URL+"/wrong")
	r.refuses("another build ID", "log", r.line("step"))
	r.Env = append(r.Env, "DEBUGINFOD_URLS="+server.URL+"/empty "+server.URL+"/")
	r.expectParts()
	before := requests.Load()
	if r.expectParts(); requests.Load() != before {
		t.Errorf("a repeated question made %d requests", requests.Load()-before)
	}
}

func buildID(t *testing.T, path string) string {
	f, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close() //nolint:errcheck // read-only
	note, err := f.Section(".note.gnu.build-id").Data()
	if err != nil {
		t.Fatal(err)
	}
	return hex.EncodeToString(note[16:])
}

func TestThreadLocalsOfLibraries(t *testing.T) {
	// glibc gives a small block a fixed place, and allocates a large one.
	for _, c := range [][]string{{"gcc", "-mtls-dialect=gnu2", "-DSIZE=1"}, {"gcc", "-mtls-dialect=gnu2", "-DSIZE=9000"},
		{"musl-gcc", "-mtls-dialect=gnu2", "-DSIZE=1"}, {"musl-gcc", "-mtls-dialect=gnu", "-DSIZE=1"}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			r := recording{testkit.New(t), t, "testdata/locals.c"}
			library := testkit.CompileWith(t, c[0], r.source, c[1], c[2], "-shared", "-fPIC")
			r.Must("reprise", "record", testkit.CompileWith(t, c[0], r.source), library)
			r.expect(r.query("log", r.line("counted"), "first", "second[0]", "--if", "first > 0"), "6 1", "7 2")
		})
	}
}
