// Bench times workloads natively, recorded and replayed, and prints a Markdown table.
// Run it from the repository, on a quiet machine: go run ./bench
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

var (
	runs     = flag.Int("n", 3, "measured runs of each workload")
	only     = flag.String("only", "", "the `workloads` to run, separated by commas; heap and the 32-bit ones run only if named")
	scale    = flag.Int("scale", 1, "make each workload this many times as long")
	variants = flag.Bool("off", false, "also record with each optimisation turned off")
	parallel = flag.Bool("parallel", false, "also record with --parallel=auto")
	warm     = flag.Bool("warm", true, "drop a first run, which fills the caches")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	names := strings.FieldsFunc(*only, func(r rune) bool { return r == ',' })
	for _, name := range names {
		if !slices.ContainsFunc(workloads, func(w workload) bool { return w.name == name }) {
			return fmt.Errorf("there is no workload %q; see bench/workloads.go", name)
		}
	}
	if *runs < 1 || *scale < 1 {
		return fmt.Errorf("-n and -scale must be at least 1")
	}
	top, err := os.MkdirTemp("", "reprise-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(top) //nolint:errcheck // temporary
	recorders, err := findRecorders(top)
	if err != nil {
		return err
	}
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return err
	}
	env := append(os.Environ(), fmt.Sprint("SCALE=", *scale), "GOROOT="+strings.TrimSpace(string(goroot)), "REPRISE_TRACE_DIR="+top)
	fmt.Println("| Workload | Recorder | Native s | Record | Its CPU time | Replay | Stops | Trace MB | Memory MB |\n|---|---|--:|--:|--:|--:|--:|--:|--:|")
	for _, w := range workloads {
		if slices.Contains(names, w.name) || len(names) == 0 && !w.onRequest {
			if err := report(&folder{filepath.Join(top, w.name), env}, w, recorders); err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
		}
	}
	return nil
}

// findRecorders builds reprise, and adds rr if it is installed and works here.
func findRecorders(dir string) ([]recorder, error) {
	reprise := filepath.Join(dir, "reprise")
	build := exec.Command("go", "build", "-o", reprise, "github.com/reprise-dev/reprise/cmd/reprise")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	if err := build.Run(); err != nil {
		return nil, fmt.Errorf("cannot build reprise: %w", err)
	}
	recorders := []recorder{{"reprise", reprise, []string{"--stats"}}}
	if *variants {
		for _, off := range []string{"-n", "--no-handoff", "--no-counters", "--no-userfaultfd"} {
			recorders = append(recorders, recorder{"reprise " + off, reprise, []string{"--stats", off}})
		}
	}
	if *parallel {
		recorders = append(recorders, recorder{"reprise --parallel=auto", reprise, []string{"--stats", "--parallel=auto"}})
	}
	if exec.Command("rr", "record", "-o", filepath.Join(dir, "rr"), "true").Run() == nil {
		recorders = append(recorders, recorder{"rr", "rr", nil})
	}
	return recorders, nil
}

func report(f *folder, w workload, recorders []recorder) error {
	defer os.RemoveAll(f.dir) //nolint:errcheck // temporary
	if err := os.Mkdir(f.dir, 0o700); err != nil {
		return err
	}
	if err := populate(f.dir); err != nil {
		return err
	}
	if _, err := f.run("sh", "-c", w.prepare); err != nil {
		return err
	}
	if *warm {
		if _, err := f.roundTrip(w, recorders[0]); err != nil {
			return err
		}
	}
	for _, r := range recorders {
		samples := make([]sample, *runs)
		for i := range samples {
			var err error
			samples[i], err = f.roundTrip(w, r)
			if err != nil {
				return fmt.Errorf("%s: %w", r.label, err)
			}
		}
		fmt.Printf("| %s | %s | %.3f | %.2fx | %.2fx | %.2fx | %.0f | %.1f | %.0f |\n", w.name, r.label,
			median(samples, func(s sample) float64 { return s.native }),
			median(samples, func(s sample) float64 { return s.record }),
			median(samples, func(s sample) float64 { return s.recordCPU }),
			median(samples, func(s sample) float64 { return s.replay }),
			median(samples, func(s sample) float64 { return s.stops }),
			median(samples, func(s sample) float64 { return s.traceMB }),
			median(samples, func(s sample) float64 { return s.memoryMB }))
	}
	return nil
}
