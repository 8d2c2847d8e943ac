package rrcompat

import (
	"os"
	"slices"
	"strings"
)

// WithCommand adds the command that rr implies when none is named: replay before a folder, and otherwise record.
func WithCommand(args []string, isCommand func(string) bool) []string {
	i := 0
	for i < len(args) {
		n := globalWords(args[i])
		if n == 0 {
			break
		}
		i += n
	}
	if i >= len(args) || isCommand(args[i]) || args[i] == "--help" {
		return args
	}
	command := "record"
	if info, err := os.Stat(args[i]); err == nil && info.IsDir() {
		command = "replay"
	}
	return slices.Insert(slices.Clone(args), 0, command)
}

// globalWords says how many arguments make up the global flag that starts with arg, or 0 if it starts none.
func globalWords(arg string) int {
	for _, f := range Global {
		short, long := "-"+f.Short, "--"+f.Long
		switch whole := arg == long || f.Short != "" && arg == short; {
		case whole && f.Value != "":
			return 2
		case whole, f.Value != "" && (strings.HasPrefix(arg, long+"=") || f.Short != "" && strings.HasPrefix(arg, short)):
			return 1
		}
	}
	return 0
}
