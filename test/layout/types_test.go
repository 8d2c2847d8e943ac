package layout

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"
	"testing"
)

// A type whose methods are spread wider than this has more than one job.
const mostFilesOfMethods = 12

func TestNoTypeIsSpreadOverManyFiles(t *testing.T) {
	positions, files := sources(t)
	homes := map[string][]string{}
	for _, f := range files {
		for _, decl := range f.Decls {
			if method, ok := decl.(*ast.FuncDecl); ok && method.Recv != nil {
				receiver, _, _ := strings.Cut(strings.TrimPrefix(types.ExprString(method.Recv.List[0].Type), "*"), "[")
				name := f.dir + "." + receiver
				homes[name] = slices.Compact(append(homes[name], positions.File(f.Pos()).Name()))
			}
		}
	}
	for name, files := range homes {
		if len(files) > mostFilesOfMethods {
			t.Errorf("%s has methods in %d files; split it into parts that own their state", name, len(files))
		}
	}
}
