// Reprise records a program's execution and replays it exactly.
package main

import (
	"os"

	"github.com/reprise-dev/reprise/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }
