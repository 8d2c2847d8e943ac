package agent

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/trace"
)

func TestTablesFit(t *testing.T) {
	const mostLeaves = 256 // several times what any processor has
	if size := len(NewTables(make([]trace.Leaf, mostLeaves), Limits{})); size > int(VectorImage-tables) {
		t.Errorf("the tables take %d bytes, and have room for %d", size, VectorImage-tables)
	}
}
