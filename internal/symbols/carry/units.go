package carry

import (
	"debug/dwarf"
	"debug/elf"
	"path/filepath"
	"strings"

	"github.com/reprise-dev/reprise/internal/symbols/joined"
)

// unit is one run of a compiler.
type unit struct {
	folder  string // where it ran
	split   string // its .dwo file, if it has one
	sources []string
}

// readUnits lists as many of a file's units as can be read.
func readUnits(path string, withSources bool) (units []unit) {
	defer func() { _ = recover() }() // debug/elf may panic on a damaged file
	f, err := elf.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close() //nolint:errcheck // read-only
	data, err := f.DWARF()
	if err != nil {
		return nil
	}
	for r := data.Reader(); ; r.SkipChildren() {
		entry, err := r.Next()
		if entry == nil || err != nil {
			return units
		}
		var u unit
		u.folder, _ = entry.Val(dwarf.AttrCompDir).(string)
		u.split = joined.SplitName(entry)
		if withSources {
			u.sources = sourcesOf(data, entry, u.folder)
		}
		units = append(units, u)
	}
}

func sourcesOf(data *dwarf.Data, entry *dwarf.Entry, folder string) (names []string) {
	lines, err := data.LineReader(entry)
	if lines == nil || err != nil {
		return nil
	}
	for _, file := range lines.Files() {
		if file == nil {
			continue
		}
		// For DWARF 5, debug/dwarf leaves out the unit's folder unless the file is directly in it.
		if name := file.Name; strings.HasPrefix(name, filepath.Clean(folder)+"/") {
			names = append(names, name)
		} else {
			names = append(names, resolve(folder, name))
		}
	}
	return names
}
