package hunt

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

func TestAPackReplaysElsewhere(t *testing.T) {
	here, there := testkit.New(t), testkit.New(t)
	recorded := here.Must("reprise", "record", "date", "+%N")
	here.Must("reprise", "pack", "-o", "run.pack")
	if r := here.Run("reprise", "pack", "-o", "run.pack"); r.Status != 1 || !strings.Contains(r.Stderr, "already exists") {
		t.Errorf("packing over a file: %v", r)
	}
	pack := there.Copy(filepath.Join(here.Dir, "run.pack"))
	here.Must("rm", "-r", here.Traces)
	if replayed := there.Must("reprise", "replay", "-a", pack); replayed.Stdout != recorded.Stdout || len(recorded.Stdout) != 10 {
		t.Errorf("recorded %v, replayed %v", recorded, replayed)
	}
	if r := there.Must("reprise", "ps", pack); !strings.Contains(r.Stdout, "date +%N") {
		t.Errorf("ps: %v", r)
	}
	whole, _ := os.ReadFile(pack)
	there.Write("cut.pack", string(whole[:len(whole)/2]))
	if r := there.Run("reprise", "replay", "-a", "cut.pack"); r.Status != 65 {
		t.Errorf("half a pack: %v", r)
	}
}

func TestBadPacksAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		member   tar.Header
		declared uint64
		want     string
	}{
		"outside": {tar.Header{Name: "../../escaped", Size: 1}, 1, "no place"},
		"link":    {tar.Header{Name: "events", Typeflag: tar.TypeSymlink, Linkname: "../../escaped"}, 0, "no place"},
		"larger":  {tar.Header{Name: "events", Size: 1 << 20}, 10, "no place"},
		"huge":    {tar.Header{Name: "events", Size: 1}, 1 << 60, "fill the disk"},
	} {
		var members bytes.Buffer
		archive := tar.NewWriter(&members)
		_ = archive.WriteHeader(&c.member)
		_, _ = archive.Write(make([]byte, c.member.Size))
		_ = archive.Close()
		compressor, _ := zstd.NewWriter(nil)
		pack := binary.LittleEndian.AppendUint64([]byte("\x50\x2a\x4d\x18\x10\x00\x00\x00reprise1"), c.declared)
		box := testkit.New(t)
		r := box.Run("reprise", "ps", box.Write("bad.pack", string(compressor.EncodeAll(members.Bytes(), pack))))
		if left := box.Must("find", box.Traces, "!", "-type", "d").Stdout; r.Status != 65 || !strings.Contains(r.Stderr, c.want) || left != "" {
			t.Errorf("%s: left %q: %v", name, left, r)
		}
	}
}

// unpacked lists the copies of packs.
func unpacked(box *testkit.Sandbox) []string {
	return must(filepath.Glob(filepath.Join(box.Traces, ".unpacked", "*")))
}

func TestUnpackedCopiesDoNotPileUp(t *testing.T) {
	box := testkit.New(t)
	box.Must("reprise", "record", "echo", "once")
	box.Write("events-7", "kept")
	box.Must("mv", "events-7", filepath.Join(box.Traces, "echo-0"))
	box.Must("reprise", "pack", "-o", "run.pack")
	serving := box.Start(box.Command("sh", "-c", `exec "$0" replay -s 0 run.pack 2>&1`, testkit.Reprise(t)))
	serving.Await("Launch debugger")
	inUse := unpacked(box)
	if text, _ := os.ReadFile(filepath.Join(inUse[0], "events-7")); string(text) != "kept" {
		t.Errorf("a pack holds every file of the folder, not %q", text)
	}
	for i := range 7 {
		box.Must("sh", "-c", `cp run.pack $1 && "$0" ps $1`, testkit.Reprise(t), strconv.Itoa(i)+".pack")
	}
	if copies := unpacked(box); len(copies) != 5 || !slices.Contains(copies, inUse[0]) {
		t.Errorf("want the last four and the one in use: %v", copies)
	}
	wantAll(t, box.Must("reprise", "ls", "-l", "6.pack"), "6.pack", "echo once")
	box.Must("reprise", "rm", "6.pack")
	if _, err := os.Stat(filepath.Join(box.Dir, "6.pack")); err == nil || len(unpacked(box)) != 4 {
		t.Errorf("rm left the pack or its copy: %v", unpacked(box))
	}
	if r := box.Must("reprise", "gc"); !slices.Equal(unpacked(box), inUse) || !strings.Contains(r.Stderr, "freed") {
		t.Errorf("gc left %v, not %v: %v", unpacked(box), inUse, r)
	}
	must(0, serving.Process.Signal(syscall.SIGTERM))
	serving.Wait()
}

func TestAttachmentsStayInside(t *testing.T) {
	box := testkit.New(t)
	testkit.Need(t, "gdb")
	box.Must("reprise", "record", "-o", "recorded", "true")
	recorded := must(trace.Open(filepath.Join(box.Dir, "recorded")))
	defer recorded.Close()
	id, up := recorded.Spaces[0].File, strings.Repeat("../", 40)+box.Dir
	escape := "/a\"\nshell touch escaped\n/x.c"
	hostile := &trace.Attachments{
		Debug:   []trace.DebugFile{{File: id, For: id, Link: up + "/escaped", Path: up + "/escaped.debug"}, {File: id, For: trace.FileID(up), Link: "escaped"}},
		Sources: map[string]trace.FileID{up + "/escaped": id, "/" + up + "/escaped.c": id, escape: id, "/secret": "../../../etc/passwd"},
		Folders: []string{up + "/escaped.d", strings.Repeat("/deep", 5000)},
	}
	pack := filepath.Join(box.Dir, "hostile.pack")
	must(0, store.Pack(recorded, pack, hostile))
	must(0, os.Chmod(pack, 0o644))
	box.Must("reprise", "replay", pack, "--", "-batch", "-ex", "stepi")
	if left := must(filepath.Glob(filepath.Join(box.Dir, "escaped*"))); len(left) > 0 {
		t.Errorf("the pack made %v", left)
	}
}

func TestEveryDamageToAPackIsFound(t *testing.T) {
	box := testkit.New(t)
	box.Must("reprise", "record", "true")
	box.Must("reprise", "pack", "-o", "run.pack")
	whole := must(os.ReadFile(filepath.Join(box.Dir, "run.pack")))
	for _, at := range []int{3, 16, 17, 24, len(whole) / 3, len(whole) / 2, len(whole) - 1} {
		damaged := slices.Clone(whole)
		damaged[at] ^= 0x55
		if r := box.Run("reprise", "ps", box.Write("bad.pack", string(damaged))); r.Status != 65 || len(unpacked(box)) > 0 {
			t.Errorf("byte %d of %d: left %v: %v", at, len(whole), unpacked(box), r)
		}
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
