// Busy goroutines that only signals can preempt, beside a collector that must stop them.
package main

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
)

func main() {
	var stop atomic.Bool
	var group sync.WaitGroup
	var laps [3]int
	for i := range laps {
		group.Go(func() {
			for !stop.Load() {
				laps[i]++
			}
		})
	}
	kept := map[int][]byte{}
	for i := range 6000 {
		if kept[i%500] = make([]byte, 1000); i%3000 == 0 {
			runtime.GC()
		}
	}
	stop.Store(true)
	group.Wait()
	fmt.Println("laps", laps[0]+laps[1]+laps[2], len(kept))
}
