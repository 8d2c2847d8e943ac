// Package layout checks the shape of the source, which the compiler does not.
package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
)

// A file is a Go file that is not a test.
type file struct {
	*ast.File
	dir string // relative to the module's root
}

func sources(t *testing.T) (positions *token.FileSet, files []file) {
	t.Helper()
	positions, root := token.NewFileSet(), os.DirFS("../..")
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name() == "testdata" || entry.Name()[0] == '.'):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		text, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		parsed, err := parser.ParseFile(positions, name, text, parser.SkipObjectResolution)
		files = append(files, file{parsed, path.Dir(name)})
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d files: %v", len(files), err)
	}
	return positions, files
}
