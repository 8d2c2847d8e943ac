// Rare concurrency bugs, named and corrected as in bugs.c.
package main

import (
	"os"
	"sync"
	"sync/atomic"
	"time"
)

func main() {
	corrected := len(os.Args) > 2
	var group sync.WaitGroup
	var finished atomic.Int32
	switch os.Args[1] {
	case "add_after_wait":
		if corrected {
			group.Add(1)
		}
		go func() {
			if !corrected {
				group.Add(1)
			}
			finished.Add(1)
			group.Done()
		}()
		for began := time.Now(); time.Since(began) < 5*time.Millisecond; {
		}
		group.Wait()
	case "dropped_result":
		result := make(chan int32)
		if corrected {
			result = make(chan int32, 1)
		}
		group.Go(func() {
			time.Sleep(2 * time.Millisecond)
			select {
			case result <- 1:
			default:
				close(result)
			}
		})
		finished.Add(<-result)
	}
	if finished.Load() != 1 {
		os.Exit(1)
	}
}
