package mcp

import "testing"

// A next_skip beyond the bound would give an agent the same page for ever.
func TestPagesFromTheEndStopAtTheirBound(t *testing.T) {
	list := make([]int, farthest+3*pageSize)
	for i := range list {
		list[i] = i
	}
	at := func(skip uint) page[int] {
		return pageOf(pageArguments{Skip: skip, Last: true}, list, func(n int) int { return n })
	}
	last := at(farthest)
	if len(last.Results) != pageSize || last.Results[0] != 2*pageSize {
		t.Errorf("the last page is %+v", last)
	}
	if beyond := at(last.NextSkip); len(beyond.Results) > 0 || beyond.NextSkip != 0 || len(beyond.Notes) != 1 {
		t.Errorf("the page after it is %+v", beyond)
	}
}
