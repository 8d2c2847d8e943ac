// Package carry finds, on this machine, the debug files and sources that belong in a trace's pack.
// The names come from files that may be damaged, and only regular files are ever opened.
package carry

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
)

// largestSource keeps out data that a compiler was told to embed.
const largestSource = 64 << 20

type gatherer struct {
	*trace.Attachments
	trace   *trace.Trace
	sources bool
	warn    func(message string)
	tried   map[string]bool // sources
	edited  []string        // since the recording
}

// Gather adds what this machine has to what t came with.
func Gather(t *trace.Trace, sources bool, warn func(message string)) (*trace.Attachments, error) {
	g := gatherer{Attachments: t.Attachments(), trace: t, sources: sources, warn: warn, tried: map[string]bool{}}
	if g.Sources == nil {
		g.Sources = map[string]trace.FileID{}
	}
	names, err := mappedFiles(t)
	if err != nil {
		return nil, err
	}
	for _, id := range t.Files() {
		path, err := t.Path(id)
		if err != nil {
			return nil, err
		}
		g.addObject(id, path, names[id])
	}
	slices.Sort(g.Folders)
	g.Folders = slices.Compact(g.Folders)
	if len(g.edited) > 0 {
		warn(fmt.Sprintf("source files that changed after the recording are packed as they are now: %d, such as %s", len(g.edited), g.edited[0]))
	}
	if sources && len(g.Sources) == 0 {
		warn("found no source files; build with -g and without -trimpath, and pack on the machine that has the sources")
	}
	return g.Attachments, nil
}

// mappedFiles gives the name under which each file was first mapped. It fails if the trace lacks one.
func mappedFiles(t *trace.Trace) (map[trace.FileID]string, error) {
	names := map[trace.FileID]string{}
	for _, s := range t.Spaces {
		names[s.File] = s.Exe
	}
	return names, t.CheckFiles(func(op *trace.Op) {
		if op.Kind == trace.OpMap && op.File != "" && names[op.File] == "" {
			names[op.File] = op.Name
		}
	})
}

// addObject adds what describes one program or library, which was mapped as name and is now at path.
func (g *gatherer) addObject(id trace.FileID, path, name string) {
	o := source.ReadDebugLinks(path)
	if !o.IsELF {
		return
	}
	if source.ReadDebugLinks(name + ".dwp").IsELF {
		g.addDebug(name+".dwp", trace.DebugFile{Path: filepath.Base(name) + ".dwp"})
	}
	if packed := g.trace.DebugFile(id); packed != "" {
		path, o = packed, source.ReadDebugLinks(packed)
	} else if found := o.FindDebugFile(name); found != "" {
		g.addDebug(found, trace.DebugFile{For: id, Link: o.Link, Path: source.BuildIDPath(o.BuildID)})
		path, name, o = found, found, source.ReadDebugLinks(found)
	}
	if found := o.FindSupplement(name); found != "" {
		g.addDebug(found, trace.DebugFile{Path: source.BuildIDPath(o.SupplementID)})
	}
	if !o.MaySplit && !g.sources {
		return
	}
	for _, u := range readUnits(path, g.sources) {
		if u.split != "" {
			if found := g.locate(resolve(u.folder, u.split)); found != "" && source.ReadDebugLinks(found).IsELF {
				g.addDebug(found, trace.DebugFile{Path: u.split})
			}
		}
		held := false
		for _, name := range u.sources {
			held = g.addSource(filepath.Clean(name)) || held
		}
		if held && u.folder != "" {
			g.Folders = append(g.Folders, u.folder)
		}
	}
}

func (g *gatherer) addDebug(path string, d trace.DebugFile) {
	var err error
	d.File, err = g.Add(path)
	if err != nil {
		g.warn(fmt.Sprintf("left out a debug file: %v", err))
	} else if !slices.Contains(g.Debug, d) {
		g.Debug = append(g.Debug, d)
	}
}

// addSource reports whether the pack has the file.
func (g *gatherer) addSource(name string) bool {
	if g.Sources[name] != "" || g.tried[name] {
		return g.Sources[name] != ""
	}
	g.tried[name] = true
	path := g.locate(name)
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 || info.Size() > largestSource { // files in /proc have size 0
		return false
	}
	id, err := g.Add(path)
	if err != nil {
		g.warn(fmt.Sprintf("left out a source file: %v", err))
		return false
	}
	g.Sources[name] = id
	if info.ModTime().After(time.Unix(0, g.trace.Header.Started)) {
		g.edited = append(g.edited, name)
	}
	return true
}

// locate finds a file that a compiler named. Reproducible builds give relative names.
func (g *gatherer) locate(name string) string {
	name = strings.TrimPrefix(name, "/proc/self/cwd/")
	for _, dir := range []string{g.trace.Header.Dir, "."} {
		path := resolve(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return path
		}
	}
	return ""
}

func resolve(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}
