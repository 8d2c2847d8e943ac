package races

import (
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/pattern"
)

var (
	// word matches a name, with the sign before it that makes it a member's, and the bracket after it that makes it a call.
	word       = pattern.Lazy(`(\.|->|::)?\s*\b([A-Za-z_]\w*)(\s*\()?`)
	definition = pattern.Lazy(`^\s*#\s*define\s+(\w+)(\([^)]*\))?(.*)`)
	// The code that a pragma of OpenMP adds, as for a reduction, has the pragma's line.
	openMP       = pattern.Lazy(`^\s*#\s*pragma\s+(omp|acc)\b`)
	neverAtomics = pattern.Lazy(`^(if|else|for|while|do|switch|case|return|sizeof|typeof|decltype|alignof|new|delete|throw|assert|__builtin_expect)$`)
)

// hidesAtomic reports whether file[line] names an atomic operation, or uses a macro that may stand for one.
// mayBeMacro judges a callee that the file does not define.
func hidesAtomic(file []string, line int, mayBeMacro func(name string) bool) bool {
	if openMP().MatchString(file[line]) || line > 0 && openMP().MatchString(file[line-1]) && atomicWords().MatchString(file[line-1]) {
		return true
	}
	macros := definitions(file)
	expanded := map[string]bool{}
	var hides func(text string) bool
	hides = func(text string) bool {
		text, _, _ = strings.Cut(text, "//")
		return atomicWords().MatchString(text) || slices.ContainsFunc(word().FindAllStringSubmatch(text, -1), func(match []string) bool {
			isMember, name, isCall := match[1] != "", match[2], match[3] != ""
			if macros[name] == nil {
				return isCall && !isMember && !neverAtomics().MatchString(name) && mayBeMacro(name)
			}
			again := expanded[name]
			expanded[name] = true
			return !again && slices.ContainsFunc(macros[name], hides)
		})
	}
	return hides(file[line])
}

// definitions gives the lines of each macro's body, in all its definitions, since any of them may be the one in force.
func definitions(file []string) map[string][]string {
	macros := map[string][]string{}
	for i := 0; i < len(file); i++ {
		if !strings.Contains(file[i], "define") {
			continue
		}
		if match := definition().FindStringSubmatch(file[i]); match != nil {
			name := match[1]
			macros[name] = append(macros[name], match[3])
			for ; strings.HasSuffix(strings.TrimSpace(file[i]), `\`) && i+1 < len(file); i++ {
				macros[name] = append(macros[name], file[i+1])
			}
		}
	}
	return macros
}
