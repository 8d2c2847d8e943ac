package debuginfo

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Suggest returns "; did you mean a or b?" with the nearest of the candidates, or "" if none is near.
func Suggest(name string, candidates []string) string {
	const most = 3
	want := strings.ToLower(normalize(name, false))
	parts := strings.Count(want, ".") + strings.Count(want, "/") + 1
	limit, near := max(len(want)/3, 2), map[string]int{}
	for _, candidate := range candidates {
		// Compare as many scopes or folders as the name has.
		have := strings.ToLower(normalize(candidate, false))
		for i, n := len(have)-1, 0; i >= 0; i-- {
			if have[i] == '.' || have[i] == '/' {
				n++
				if n == parts {
					have = have[i+1:]
					break
				}
			}
		}
		if max(len(have)-len(want), len(want)-len(have)) <= limit {
			if d := distance(want, have); d <= limit && d < max(len(want), 2) {
				near[candidate] = d
				continue
			}
		}
		if len(want) > 3 && strings.Contains(have, want) {
			near[candidate] = limit + 1
		}
	}
	list := slices.SortedFunc(maps.Keys(near), func(a, b string) int { return cmp.Or(near[a]-near[b], len(a)-len(b), strings.Compare(a, b)) })
	list = slices.DeleteFunc(slices.Clone(list), func(s string) bool { return near[s] > near[list[0]]+1 })
	if len(list) == 0 {
		return ""
	}
	return "; did you mean " + strings.Join(list[:min(len(list), most)], " or ") + "?"
}

// distance counts the insertions, deletions, replacements and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	var rows [3][]int // this one, and the two before
	for i := range rows {
		rows[i] = make([]int, len(b)+1)
	}
	for i := range len(a) + 1 {
		rows = [3][]int{rows[2], rows[0], rows[1]}
		for j := range rows[0] {
			switch {
			case i == 0 || j == 0:
				rows[0][j] = i + j
			case a[i-1] == b[j-1]:
				rows[0][j] = rows[1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				rows[0][j] = 1 + min(rows[2][j-2], rows[1][j], rows[0][j-1])
			default:
				rows[0][j] = 1 + min(rows[1][j-1], rows[1][j], rows[0][j-1])
			}
		}
	}
	return rows[0][len(b)]
}
