package source

import (
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"

	"github.com/reprise-dev/reprise/internal/symbols/joined"
)

// links is what the trace's copy of f says about its debug information.
func (f *File) links() DebugLinks {
	if f.id == "" {
		return DebugLinks{}
	}
	path, _ := f.library.trace.Path(f.id) // f was opened from there.
	return ReadDebugLinks(path)
}

// findDebugFile looks in the pack, on this machine, and then on servers. It returns nil if f needs no separate file, or has none.
func (f *File) findDebugFile() (*elf.File, error) {
	if f.id == "" || hasSection(f.ELF, "info") {
		return nil, nil
	}
	links := f.links()
	f.debugPath = f.library.trace.DebugFile(f.id)
	if f.debugPath == "" {
		f.debugPath = links.FindDebugFile(f.Name)
	}
	if f.debugPath == "" {
		f.debugPath = f.download(links.BuildID)
		if f.debugPath == "" {
			return nil, nil
		}
		f.library.downloaded = append(f.library.downloaded, links.BuildID)
	}
	file, err := os.Open(f.debugPath)
	if err != nil {
		return nil, err
	}
	f.library.open = append(f.library.open, file)
	return elf.NewFile(file)
}

func (f *File) download(id string) string {
	return f.library.Servers.DebugFile(id, filepath.Base(f.Name), func(path string) bool { return ReadDebugLinks(path).BuildID == id })
}

// parts says where the rest of f's debug information may be. The pack comes first.
func (f *File) parts() joined.Paths {
	if f.id == "" {
		return joined.Paths{Objects: func(string, string) []string { return nil }}
	}
	t, packed := f.library.trace, map[string][]string{}
	for _, d := range t.Attachments().Debug {
		if path, err := t.Path(d.File); err == nil {
			packed[d.Path] = append(packed[d.Path], path)
		}
	}
	paths := joined.Paths{Packages: append(packed[filepath.Base(f.Name)+".dwp"], f.Name+".dwp"), Objects: func(name, folder string) []string {
		built := name
		if !filepath.IsAbs(name) {
			built = filepath.Join(folder, name)
		}
		if !filepath.IsAbs(built) { // as in a reproducible build
			return append(packed[name], filepath.Join(t.Header.Dir, built), built, filepath.Join(filepath.Dir(f.Name), filepath.Base(name)))
		}
		return append(packed[name], built, filepath.Join(filepath.Dir(f.Name), name), filepath.Join(filepath.Dir(f.Name), filepath.Base(name)))
	}}
	links := f.links()
	if f.debugPath != "" {
		links, paths.Packages = ReadDebugLinks(f.debugPath), append(paths.Packages, f.debugPath+".dwp")
	}
	if id := links.SupplementID; id != "" {
		paths.Supplement = cmp.Or(withBuildID(id, packed[BuildIDPath(id)]...), links.FindSupplement(cmp.Or(f.debugPath, f.Name)))
		if paths.Supplement == "" {
			paths.Supplement = f.download(id)
		}
		if paths.Supplement == "" {
			f.missing = links.supplement
		}
	}
	return paths
}

// Missing names a part of the debug information that was needed and not found, and says what to do. It is empty if there is none.
func (f *File) Missing() string {
	name := f.missing
	for _, u := range f.units.value.all {
		name = cmp.Or(name, u.Missing())
	}
	if name == "" {
		return ""
	}
	return fmt.Sprintf("%s has debug information in %s, which is missing or from another build; put it back, or record again", filepath.Base(f.Name), name)
}
