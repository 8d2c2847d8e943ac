package test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// trials is few, or many under -wide.
func trials(few, many int) int {
	if *wide {
		return many
	}
	return few
}

func TestKilledRecordingsReplay(t *testing.T) {
	for i := range trials(4, 100) {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			box := testkit.New(t)
			p := box.Start(box.Command("reprise", "record", testkit.Compile(t, "testdata/programs/chatter.c")))
			p.Await("\n")
			life := rand.N(1500 * time.Millisecond)
			time.Sleep(life)
			must(t, p.Process.Kill())
			recorded, replayed := p.Wait(), box.Run("reprise", "replay", "-a")
			if replayed.Status != 0 || !strings.HasPrefix(recorded.Stdout, replayed.Stdout) {
				t.Fatalf("killed after %v\nrecorded: %v\nreplayed: %v", life, recorded, replayed)
			}
			expect(t, replayed.Stderr, `^reprise: .*cut short.*\n$`)
			t.Logf("%d of %d bytes after %v", len(replayed.Stdout), len(recorded.Stdout), life)
		})
	}
}

func TestFullDisk(t *testing.T) {
	box := isolatingSandbox(t)
	const script = `"$0" record -o /mnt/trace "$1" >recorded; echo $?; "$0" replay -a /mnt/trace >replayed`
	r := box.Must("bwrap", "--dev-bind", "/", "/", "--size", "3000000", "--tmpfs", "/mnt",
		"sh", "-c", script, testkit.Reprise(t), testkit.Compile(t, "testdata/programs/chatter.c"))
	expect(t, r.Stdout+r.Stderr, `^70\nreprise: recording stopped.*(space|full).*REPRISE_TRACE_DIR; what came before.*\nreprise: .*cut short.*\n$`)
	recorded, replayed := box.Must("cat", "recorded").Stdout, box.Must("cat", "replayed").Stdout
	// The program may be ended in a write that has printed already.
	if lost, ok := strings.CutPrefix(recorded, replayed); replayed == "" || !ok || strings.Count(lost, "\n") > 1 {
		t.Errorf("%d bytes were printed, and replay gave %d", len(recorded), len(replayed))
	}
}

// spoil returns data with one kind of damage at a random place.
func spoil(data []byte) (spoilt []byte, how string) {
	spoilt, at := slices.Clone(data), rand.N(len(data))
	switch rand.N(4) {
	case 0:
		return spoilt[:at], fmt.Sprint("cut at ", at)
	case 1:
		copy(spoilt[at:], "\xff\xff\xff\xff\xff\xff\xff\x7f")
		return spoilt, fmt.Sprint("a huge number at ", at)
	case 2:
		return slices.Delete(spoilt, at, min(at+1+rand.N(64), len(data))), fmt.Sprint("bytes dropped at ", at)
	}
	spoilt[at] ^= 1 << rand.N(8)
	return spoilt, fmt.Sprint("a bit flipped at ", at)
}

func TestDamagedTracesNeverReplayWrongly(t *testing.T) {
	box := testkit.New(t)
	dir := filepath.Join(box.Dir, "trace")
	recorded := box.Must("reprise", "record", "-o", dir, "sh", "-c", `echo $$; od -N8 -x /dev/urandom; echo end`)
	copies, _ := filepath.Glob(dir + "/" + strings.Repeat("[0-9a-f]", 32))
	oneLine := regexp.MustCompile(`^reprise: .*\n$`)
	for i := range trials(40, 1000) {
		path := filepath.Join(dir, "events")
		if i%4 == 0 {
			path = copies[rand.N(len(copies))]
		}
		data, err := os.ReadFile(path)
		must(t, err)
		spoilt, how := spoil(data)
		must(t, os.Rename(path, path+".whole"))
		must(t, os.WriteFile(path, spoilt, 0o644))
		r := box.Run("reprise", "replay", "-a", dir)
		whole := r.Status == 0 && r.Stdout == recorded.Stdout
		explained := (r.Status == 0 || r.Status == 65) && oneLine.MatchString(r.Stderr) && strings.HasPrefix(recorded.Stdout, r.Stdout)
		if !whole && !explained {
			t.Errorf("%s with %s: %v", path, how, r)
		}
		must(t, os.Rename(path+".whole", path))
	}
}

func TestReplayedCodeCannotOpenFiles(t *testing.T) {
	box := testkit.New(t)
	target := filepath.Join(box.Dir, "escaped")
	box.Must("reprise", "record", testkit.Compile(t, "testdata/programs/escape.c"), target)
	refused(t, box.Run("reprise", "replay", "-a"), `diverged.* made open\(`)
	if _, err := os.Stat(target); err == nil {
		t.Error("replayed code created a file")
	}
}

func TestThousandsOfThreads(t *testing.T) {
	onlyIfWide(t)
	roundTrip(t, testkit.New(t), laps, testkit.Compile(t, "testdata/programs/crowd.c"))
}
