// A goroutine whose stack grows, and so moves, within a step.
package main

import "os"

func depth(n int) int { // depth
	var pad [256]int // pad
	if n == 0 {      // test
		return pad[n]
	}
	return depth(n-1) + 1 // recurse
}

func main() {
	n := depth(200)      // first
	n += depth(1)        // second
	os.Exit(n - 200 - 1) // exit
}
