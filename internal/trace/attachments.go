package trace

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// AttachmentsName is the file that holds Attachments, as JSON.
const AttachmentsName = "attachments"

// maxAttachments bounds the size of that file.
const maxAttachments = 32 << 20

// Attachments lists what a pack holds for debuggers, besides what replay needs.
type Attachments struct {
	Debug []DebugFile `json:"debug,omitempty"`
	// Sources is keyed by the cleaned names that debug information gives.
	Sources map[string]FileID `json:"sources,omitempty"`
	// Folders are those that compilers ran in, from which ".." may lead to a source.
	Folders []string `json:"folders,omitempty"`

	// Outside locates the files that are to be packed, and are not in the trace.
	Outside map[FileID]string `json:"-"`
}

// DebugFile is debug information that is kept apart from its program or library.
type DebugFile struct {
	File FileID `json:"file"`
	// For is the file that it describes. It is empty for a part that other debug information refers to.
	For FileID `json:"for,omitempty"`
	// Link is its name beside that file, and Path its name under a folder of debug files. Either may be empty.
	Link string `json:"link,omitempty"`
	Path string `json:"path,omitempty"`
}

// Add has a pack include the file at path.
func (a *Attachments) Add(path string) (FileID, error) {
	f, key, err := blob.OpenRegular(path)
	if err != nil {
		return "", err
	}
	defer f.Close() //nolint:errcheck // read-only
	id, err := blob.Hash(f, key.Size)
	if err != nil {
		return "", err
	}
	if a.Outside == nil {
		a.Outside = map[FileID]string{}
	}
	a.Outside[id] = path
	return id, nil
}

// Attachments reads the list afresh. It is empty unless the trace came from a pack.
// Replay does not need it, so a damaged list counts as empty too.
func (t *Trace) Attachments() *Attachments {
	var a Attachments
	if f, _, err := blob.OpenRegular(filepath.Join(t.Dir, AttachmentsName)); err == nil {
		defer f.Close() //nolint:errcheck // read-only
		if json.NewDecoder(io.LimitReader(f, maxAttachments)).Decode(&a) != nil {
			return &Attachments{}
		}
	}
	return &a
}

// Files lists the trace's copies of files.
func (t *Trace) Files() (ids []FileID) {
	entries, _ := os.ReadDir(t.Dir)
	for _, e := range entries {
		if id := FileID(e.Name()); id.Valid() && e.Type().IsRegular() {
			ids = append(ids, id)
		}
	}
	return ids
}

// DebugFile returns the path of the packed debug file for one of the trace's files, or "".
func (t *Trace) DebugFile(id FileID) string {
	for _, d := range t.Attachments().Debug {
		if d.For == id && id != "" {
			path, _ := t.Path(d.File)
			return path
		}
	}
	return ""
}

// Source returns the path of the packed copy of a source file, or "".
func (t *Trace) Source(name string) string {
	path, _ := t.Path(t.Attachments().Sources[filepath.Clean(name)])
	return path
}
