package layout

import (
	"go/ast"
	"go/types"
	"testing"
)

// A reader takes the header of an if or a switch for a question, and misses a change of state there.
func TestNoHeaderAssignsToAField(t *testing.T) {
	positions, files := sources(t)
	for _, f := range files {
		for node := range ast.Preorder(f.File) {
			for _, target := range assignedBy(header(node)) {
				if isField(target) {
					t.Errorf("%v: assign to %s in a statement of its own", positions.Position(target.Pos()), types.ExprString(target))
				}
			}
		}
	}
}

func header(node ast.Node) ast.Stmt {
	switch node := node.(type) {
	case *ast.IfStmt:
		return node.Init
	case *ast.SwitchStmt:
		return node.Init
	case *ast.TypeSwitchStmt:
		return node.Init
	}
	return nil
}

func assignedBy(statement ast.Stmt) []ast.Expr {
	switch statement := statement.(type) {
	case *ast.AssignStmt:
		return statement.Lhs
	case *ast.IncDecStmt:
		return []ast.Expr{statement.X}
	}
	return nil
}

// isField also counts an element of a field, and what a field points to.
func isField(target ast.Expr) bool {
	switch target := ast.Unparen(target).(type) {
	case *ast.SelectorExpr:
		return true
	case *ast.IndexExpr:
		return isField(target.X)
	case *ast.StarExpr:
		return isField(target.X)
	}
	return false
}
