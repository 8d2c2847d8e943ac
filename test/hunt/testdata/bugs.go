// Rare concurrency bugs, named, corrected and marked as in bugs.c.
package main

import (
	"bytes"
	"container/heap"
	"os"
	"sort"
	"sync"
	"sync/atomic"
	"time"
)

var (
	corrected = len(os.Args) > 2
	mu        sync.Mutex
)

func guard() (unlock func()) {
	if !corrected {
		return func() {}
	}
	mu.Lock()
	return mu.Unlock
}

func both(f func(i int)) {
	var group sync.WaitGroup
	for i := range 2 {
		group.Go(func() { f(i) })
	}
	group.Wait()
}

func addAfterWait() bool {
	var group sync.WaitGroup
	var finished atomic.Bool
	if corrected {
		group.Add(1)
	}
	go func() {
		if !corrected {
			group.Add(1)
		}
		finished.Store(true)
		group.Done()
	}()
	for began := time.Now(); time.Since(began) < 5*time.Millisecond; {
	}
	group.Wait()
	return !finished.Load()
}

func droppedResult() bool {
	result := make(chan bool)
	if corrected {
		result = make(chan bool, 1)
	}
	go func() {
		time.Sleep(2 * time.Millisecond)
		select {
		case result <- true:
		default:
			close(result)
		}
	}()
	return !<-result
}

func capturedCounter() bool {
	count := 0
	both(func(int) {
		defer guard()()
		count++ // races
	})
	return count != 2
}

func sharedMap() bool {
	seen := map[int]bool{-1: true}
	both(func(i int) {
		defer guard()()
		seen[i] = true // races
	})
	return len(seen) != 3
}

func sharedBuffer() bool {
	log := bytes.NewBuffer(make([]byte, 0, 64))
	both(func(int) {
		defer guard()()
		log.WriteString("line\n") // races
	})
	return log.String() != "line\nline\n"
}

type queue struct{ sort.IntSlice }

func (q *queue) Push(any) {}
func (q *queue) Pop() any { return nil }

// heapUnderReadLock reorders a heap while it holds a lock that only keeps writers out.
func heapUnderReadLock() bool {
	var lock sync.RWMutex
	q := &queue{sort.IntSlice{1, 2, 4, 8, 16, 32, 64}}
	both(func(i int) {
		for range 20 {
			unlock := guard()
			lock.RLock()
			q.Swap(0, 5+i) // races
			heap.Init(q)   // races
			lock.RUnlock()
			unlock()
		}
	})
	sum := 0
	for _, n := range q.IntSlice {
		sum += n
	}
	return sum != 127
}

func closedTwice() bool {
	stop := make(chan struct{})
	both(func(int) {
		defer guard()()
		select {
		case <-stop:
		default:
			close(stop)
		}
	})
	return false
}

// readLockTwice deadlocks if a writer comes in between.
func readLockTwice() bool {
	var lock sync.RWMutex
	both(func(i int) {
		if i == 0 {
			lock.Lock()
			defer lock.Unlock()
			return
		}
		lock.RLock()
		defer lock.RUnlock()
		if !corrected {
			lock.RLock()
			defer lock.RUnlock()
		}
	})
	return false
}

// sendUnderLock deadlocks if the second send finds the channel full while its reader needs the lock.
func sendUnderLock() bool {
	events, size := make(chan int, 1), 0
	if corrected {
		events = make(chan int, 2)
	}
	done := make(chan bool)
	go func() {
		for range 2 {
			mu.Lock()
			size++
			mu.Unlock()
			<-events
		}
		close(done)
	}()
	for i := range 2 {
		time.Sleep(time.Millisecond)
		mu.Lock()
		events <- i
		mu.Unlock()
	}
	<-done
	return false
}

// selectPrefersNeither quits with work left, if both cases are ready when it looks.
func selectPrefersNeither() bool {
	work, quit, handled := make(chan int, 1), make(chan bool), make(chan int)
	go func() {
		for n := 0; ; {
			select {
			case <-work:
				n++
			case <-quit:
				if corrected {
					n += len(work)
				}
				handled <- n
				return
			}
		}
	}()
	work <- 1
	time.Sleep(3 * time.Millisecond)
	close(quit)
	return <-handled != 1
}

// abandonedSender is blocked for good once the timer has won.
func abandonedSender() bool {
	reply, finished := make(chan int), make(chan bool)
	if corrected {
		reply = make(chan int, 1)
	}
	go func() {
		reply <- 1
		close(finished)
	}()
	select {
	case <-reply:
	case <-time.After(10 * time.Millisecond):
	}
	return <-finished
}

func main() {
	bug := map[string]func() bool{
		"add_after_wait": addAfterWait, "dropped_result": droppedResult, "captured_counter": capturedCounter, "shared_map": sharedMap,
		"shared_buffer": sharedBuffer, "heap_under_read_lock": heapUnderReadLock, "closed_twice": closedTwice, "read_lock_twice": readLockTwice,
		"send_under_lock": sendUnderLock, "select_prefers_neither": selectPrefersNeither, "abandoned_sender": abandonedSender,
	}[os.Args[1]]
	if bug() {
		os.Exit(1)
	}
}
