package source

import (
	"path/filepath"
	"slices"
)

// Outside lists the files outside the trace that have been read, and those that would have been had they existed.
// What was learned from the library still holds as long as none of them has changed. It reports false
// if that cannot be told, since some debug information is damaged or could turn up in many places.
func (l *Library) Outside() (paths []string, known bool) {
	paths = slices.Clone(l.sources)
	for _, file := range l.open {
		paths = append(paths, file.Name())
	}
	for _, f := range l.files {
		if f.ELF == nil {
			continue
		} else if f.Err() != nil || f.Missing() != "" {
			return nil, false
		}
		links := f.links()
		paths = append(paths, links.linkedPaths(f.Name)...)
		if path := BuildIDPath(links.BuildID); path != "" {
			paths = append(paths, filepath.Join(systemDebug, path))
		}
	}
	return paths, true
}
