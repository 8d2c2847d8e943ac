package test

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// mountImage mounts a new file system, which needs root and a loop device.
func mountImage(t *testing.T, box *testkit.Sandbox, kind string) string {
	if os.Geteuid() != 0 {
		t.Skip("mounting an image needs root")
	}
	image, dir := filepath.Join(box.Dir, "image"), filepath.Join(box.Dir, "mount")
	must(t, os.Mkdir(dir, 0o755))
	box.Must("truncate", "-s", "400M", image)
	box.Must(testkit.Need(t, "mkfs."+kind), "-q", image)
	if out, err := exec.CommandContext(t.Context(), "mount", "-o", "loop", image, dir).CombinedOutput(); err != nil {
		t.Skipf("this machine does not allow mounting an image: %s", out)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	must(t, os.Chmod(dir, 0o777))
	return dir
}

func freeBytes(t *testing.T, dir string) int64 {
	var fs syscall.Statfs_t
	must(t, exec.CommandContext(t.Context(), "sync", "-f", dir).Run())
	must(t, syscall.Statfs(dir, &fs))
	return int64(fs.Bfree) * fs.Bsize
}

func TestLargeReadsAndMappedFilesShareBlocks(t *testing.T) {
	for _, kind := range []string{"xfs", "btrfs"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			box := testkit.New(t)
			dir := mountImage(t, box, kind)
			box.Env = append(box.Env, "REPRISE_TRACE_DIR="+filepath.Join(dir, "traces"))
			input, data := filepath.Join(dir, "input"), make([]byte, 64<<20+123)
			_, _ = rand.Read(data)
			must(t, os.WriteFile(input, data, 0o644))
			time.Sleep(2100 * time.Millisecond) // a file that has just changed is always copied
			script := []string{"record", testkit.Need(t, "python3"), "-c", `
import mmap, os, sys, zlib
f, total = open(sys.argv[1], "rb", 0), 0
while data := f.read(1000003): total = zlib.crc32(data, total)
print(os.getpid(), total == zlib.crc32(mmap.mmap(f.fileno(), 0, access=mmap.ACCESS_COPY)), total)`, input}
			before := freeBytes(t, dir)
			recorded := box.Must("reprise", script...)
			expect(t, recorded.Stdout, `^\d+ True \d+\n$`)
			if used := before - freeBytes(t, dir); used > 32<<20 {
				t.Errorf("the trace takes %d MB", used>>20)
			}
			must(t, os.WriteFile(input, []byte("gone"), 0o644))
			replayMatches(t, box, recorded)

			must(t, os.Truncate(filepath.Join(dir, "traces/latest-trace/cloned"), 1<<20))
			if r := box.Run("reprise", "replay", "-a"); r.Status != 65 {
				t.Errorf("replay of a damaged trace: %v", r)
			}
		})
	}
}

func TestNumCores(t *testing.T) {
	box := testkit.New(t)
	for _, n := range []string{"1", "7"} {
		roundTrip(t, box, "^"+n+"\n"+n+"\n\\d+\n$", "--num-cores", n, "sh", "-c", "nproc; getconf _NPROCESSORS_ONLN; echo $$")
	}
	if r := box.Run("reprise", "record", "--num-cores", "0", "true"); r.Status != 1 {
		t.Errorf("no cores: %v", r)
	}
}
