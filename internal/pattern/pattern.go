// Package pattern compiles regular expressions when they are first used. Compiling them at the start would slow every recording.
package pattern

import (
	"regexp"
	"sync"
)

// Lazy is regexp.MustCompile, put off until the result is called.
func Lazy(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}
