package main

import "sync"

var (
	sum     int
	mu      sync.Mutex
	nowhere *int
)

//go:noinline
func add(n int) {
	mu.Lock()
	defer mu.Unlock()
	sum += n
}

func main() {
	var wg sync.WaitGroup
	for n := range 5 {
		wg.Add(1)
		go func() {
			defer wg.Done()
			add(n)
		}()
	}
	wg.Wait()
	*nowhere = sum
}
