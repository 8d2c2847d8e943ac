package hunt

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/reprise-dev/reprise/internal/testkit"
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
