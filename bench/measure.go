package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// folder is where one workload runs.
type folder struct {
	dir string
	env []string
}

type outcome struct {
	seconds, cpu   float64
	stdout, stderr []byte
}

func (f *folder) run(argv ...string) (outcome, error) { return f.runBeside("", argv...) }

// runBeside also runs a shell command, if that is not empty, whose CPU time does not count.
func (f *folder) runBeside(client string, argv ...string) (_ outcome, err error) {
	if err := os.RemoveAll(filepath.Join(f.dir, "out")); err != nil {
		return outcome{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = f.dir, f.env, &stdout, &stderr
	if client != "" {
		other := exec.CommandContext(ctx, "sh", "-c", client)
		other.Dir, other.Env, other.Stderr = f.dir, f.env, os.Stderr
		if err := other.Start(); err != nil {
			return outcome{}, err
		}
		defer func() {
			if err != nil {
				cancel()
			}
			err = cmp.Or(err, other.Wait())
		}()
	}
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return outcome{}, fmt.Errorf("%s: %w: %.200s", argv[0], err, stderr.Bytes())
	}
	cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	return outcome{time.Since(began).Seconds(), cpu.Seconds(), stdout.Bytes(), stderr.Bytes()}, nil
}

// recorder is one way to record.
type recorder struct {
	label, program string
	flags          []string
}

// sample is one round trip, with times as ratios to a native run just before.
type sample struct{ native, record, recordCPU, replay, stops, traceMB, memoryMB float64 }

var (
	stopsPattern  = regexp.MustCompile(`(\d+) stops`)
	memoryPattern = regexp.MustCompile(`(\d+) MB of memory`)
)

func number(pattern *regexp.Regexp, text []byte) (n float64) {
	if match := pattern.FindSubmatch(text); match != nil {
		n, _ = strconv.ParseFloat(string(match[1]), 64)
	}
	return n
}

func (f *folder) roundTrip(w workload, r recorder) (sample, error) {
	trace, command := filepath.Join(f.dir, "trace"), []string{"sh", "-c", w.run}
	if err := os.RemoveAll(trace); err != nil {
		return sample{}, err
	}
	unrecorded := command
	if w.oneCore {
		unrecorded = append([]string{"taskset", "-c", "0"}, command...)
	}
	native, err := f.runBeside(w.client, unrecorded...)
	if err != nil {
		return sample{}, err
	}
	recorded, err := f.runBeside(w.client, slices.Concat([]string{r.program, "record", "-o", trace}, r.flags, command)...)
	if err != nil {
		return sample{}, err
	}
	replayed, err := f.run(r.program, "replay", "-a", trace)
	if err != nil {
		return sample{}, err
	}
	if !bytes.Equal(recorded.stdout, replayed.stdout) {
		return sample{}, errors.New("the replay printed something else")
	}
	return sample{native.seconds, recorded.seconds / native.seconds, recorded.cpu / native.cpu, replayed.seconds / native.seconds,
		number(stopsPattern, recorded.stderr), ownSize(trace) / 1e6, number(memoryPattern, recorded.stderr)}, nil
}

// ownSize leaves out the files that a trace shares with others.
func ownSize(dir string) (size float64) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Sys().(*syscall.Stat_t).Nlink == 1 {
			size += float64(info.Size())
		}
	}
	return size
}

func median(samples []sample, field func(sample) float64) float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = field(s)
	}
	slices.Sort(values)
	return values[len(values)/2]
}
