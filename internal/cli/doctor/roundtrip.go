package doctor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// ExerciseCommand is the hidden command that runs Exercise.
const ExerciseCommand = "doctor-exercise"

// Exercise is the program of the round trip. It uses threads, a signal, shared memory and a child,
// has a thread preempted where it makes no call, and prints what differs in every run.
func Exercise(out io.Writer) error {
	shared, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, unix.SIGCHLD)
	var spins atomic.Uint64
	go func() {
		for {
			shared[spins.Add(1)%4096]++
		}
	}()
	if _, err := exec.Command("/proc/self/exe", "--version").Output(); err != nil {
		return err
	}
	for spins.Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	_, err = fmt.Fprintln(out, <-caught, spins.Load(), rand.Uint64(), time.Now().UnixNano())
	return err
}

// roundTrip records Exercise into a new folder in dir, and replays it.
func roundTrip(dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	traces, err := os.MkdirTemp(dir, ".doctor-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(traces) //nolint:errcheck // nothing more can be done
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	run := func(args ...string) ([]byte, error) {
		var stderr strings.Builder
		cmd := exec.CommandContext(ctx, self, args...)
		cmd.Args[0], cmd.Env, cmd.Stderr = "reprise", append(os.Environ(), "REPRISE_TRACE_DIR="+traces), &stderr
		out, err := cmd.Output()
		if err != nil {
			return nil, fmt.Errorf("%s failed (%w): %s", args[0], cmp.Or(ctx.Err(), err), strings.Join(strings.Fields(stderr.String()), " "))
		}
		return out, nil
	}
	recorded, err := run("record", self, ExerciseCommand)
	if err != nil {
		return err
	}
	replayed, err := run("replay", "-a")
	if err == nil && (len(recorded) == 0 || !bytes.Equal(recorded, replayed)) {
		return errors.New("the replay printed something other than the recording did")
	}
	return err
}
