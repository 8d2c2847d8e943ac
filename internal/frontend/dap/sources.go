package dap

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-dap"

	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
)

// sources translates between the names in debug information and the client's files.
type sources struct {
	library *source.Library
	trace   *trace.Trace
	// folders maps a folder of the build to one of the client's.
	folders map[string]string
	say     func(format string, args ...any)

	described map[string]*dap.Source
	// packed lists the files that only the pack has. A reference is an index plus one.
	packed []string
}

// rebase moves a path from the longest folder that holds it to that folder's counterpart.
func rebase(path string, folders map[string]string) (string, bool) {
	for _, from := range slices.Backward(slices.Sorted(maps.Keys(folders))) {
		if rest, ok := strings.CutPrefix(path, strings.TrimSuffix(from, "/")+"/"); ok {
			return filepath.Join(folders[from], rest), true
		} else if from == "." && !filepath.IsAbs(path) {
			return filepath.Join(folders[from], path), true
		}
	}
	return path, false
}

// describe returns nil for a file that neither the pack nor this machine has.
func (s *sources) describe(name string) *dap.Source {
	if described, ok := s.described[name]; ok {
		return described
	}
	local, mapped := rebase(name, s.folders)
	if absolute, err := filepath.Abs(local); err == nil {
		local = absolute
	}
	described := &dap.Source{Name: filepath.Base(name), Path: local}
	switch _, err := s.library.Source(name); {
	case mapped:
	case s.trace.Source(name) != "":
		s.packed = append(s.packed, name)
		described.SourceReference, described.Origin = len(s.packed), "the pack's copy"
	case errors.Is(err, source.ErrChanged):
		s.say("%s has changed since the recording, so its lines may not be those that ran.", name)
	case err != nil:
		described = nil
	}
	if s.described == nil {
		s.described = map[string]*dap.Source{}
	}
	s.described[name] = described
	return described
}

// recordedNames lists what the debug information may call one of the client's files, the likeliest first.
func (s *sources) recordedNames(file dap.Source) (names []string) {
	if n := file.SourceReference; 0 < n && n <= len(s.packed) {
		return []string{s.packed[n-1]}
	} else if file.Path == "" {
		return nil
	}
	for name, described := range s.described {
		if described != nil && described.Path == file.Path {
			names = append(names, name)
		}
	}
	back := map[string]string{}
	for from, to := range s.folders {
		back[to] = from
	}
	if name, mapped := rebase(filepath.Clean(file.Path), back); mapped {
		names = append(names, name)
	}
	names = append(names, filepath.Clean(file.Path))
	if real, err := filepath.EvalSymlinks(file.Path); err == nil {
		names = append(names, real)
	}
	return slices.Compact(names)
}

func (a *adapter) source(_ context.Context, args dap.SourceArguments) (any, error) {
	n := args.SourceReference
	if args.Source != nil && args.Source.SourceReference != 0 {
		n = args.Source.SourceReference
	}
	if n < 1 || n > len(a.sources.packed) {
		return nil, fmt.Errorf("the recording has no source %d", n)
	}
	text, err := a.d.Library.Source(a.sources.packed[n-1])
	return dap.SourceResponseBody{Content: string(text)}, err
}
