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
	var laps [2]int
	for i := range laps {
		group.Go(func() {
			for !stop.Load() {
				laps[i] += 1e18/(laps[i]|1)%2 + 1 // slow, so that replay spends little of a lap on its test
			}
		})
	}
	kept := map[int][]byte{}
	for i := range 2000 {
		if kept[i%500] = make([]byte, 1000); i == 1000 {
			runtime.GC()
		}
	}
	stop.Store(true)
	group.Wait()
	fmt.Println("laps", laps[0]+laps[1], len(kept))
}
