package kernels

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// An image is an initramfs: a cpio archive in the "newc" format of the kernel's buffer-format.rst.
type image struct {
	bytes.Buffer
	t   *testing.T
	has map[string]bool
}

// lower is the folder in an image that becomes the root's lower layer.
const lower = "/lower"

func newImage(t *testing.T) *image { return &image{t: t, has: map[string]bool{"/": true, ".": true}} }

// add adds an entry that anyone may use, and the folders above it.
func (im *image) add(path string, kind int, content []byte) {
	if im.has[path] {
		return
	}
	im.add(filepath.Dir(path), unix.S_IFDIR, nil)
	im.has[path] = true
	im.WriteString("070701")
	for _, field := range [13]int{0: len(im.has), 1: kind | 0o777, 4: 1, 6: len(content), 11: len(path) + 1} {
		fmt.Fprintf(im, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(path + "\x00"), content} {
		im.Write(part)
		im.Write(make([]byte, -im.Len()&3))
	}
}

func (im *image) copy(to, from string) {
	content, err := os.ReadFile(from)
	must(im.t, err)
	im.add(to, unix.S_IFREG, content)
}

// mirror gives the guest a file or folder of ours, under the same path.
func (im *image) mirror(top string) {
	must(im.t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			im.copy(lower+path, path)
		}
		return err
	}))
}

// addTool puts a program in the /bin below root, with its libraries.
func (im *image) addTool(box *testkit.Sandbox, root, name string) {
	path := testkit.Need(im.t, name)
	im.copy(root+"/bin/"+name, path)
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(box.Run("ldd", path).Stdout, -1) {
		im.copy(root+library, library)
	}
}
