// Each case goes wrong at the line marked "at NAME", because of the line marked "by NAME".
package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"
)

type config struct{ limit, retries int }

type server struct {
	name   string
	config *config
}

var (
	current     = &server{"a", &config{1, 2}}
	configs     = map[string]*config{"a": current.config}
	left, right sync.Mutex
)

//go:noinline
func reload(s *server) {
	s.config = nil // by nil
}

//go:noinline
func retries(c *config) int {
	return c.retries // at nil, returned, missing
}

//go:noinline
func find(name string) *config {
	if name == "a" {
		return current.config
	}
	return nil // by returned
}

//go:noinline
func deeper(c *config, depth int) int {
	if depth == 0 {
		return retries(c)
	}
	return deeper(c, depth-1) + 1
}

func lockBoth(a, b *sync.Mutex, both *sync.WaitGroup) {
	a.Lock() // takes first
	both.Done()
	both.Wait()
	b.Lock()
}

func main() {
	switch os.Args[1] {
	case "nil":
		var done sync.WaitGroup
		done.Go(func() { reload(current) })
		done.Wait()
		runtime.GC()
		fmt.Println(deeper(current.config, 5))
	case "returned":
		fmt.Println(deeper(find("b"), 5))
	case "missing":
		c := configs[os.Args[0]] // by missing
		fmt.Println(deeper(c, 1))
	case "panic":
		panic("no good") // at panic
	case "again":
		defer func() { panic("the second") }()
		panic("the first") // at again
	case "deferred":
		defer func() { retries(find("b")) }()
		panic("the first") // at deferred
	case "recovered":
		func() {
			defer func() { _ = recover() }()
			reload(current)
			fmt.Println(deeper(current.config, 1))
		}()
	case "crowd":
		never := make(chan int)
		for range 300 {
			go func() { <-never }()
		}
		select {}
	case "range":
		fmt.Println(os.Args[len(os.Args[1])]) // at range
	case "exit":
		os.Exit(3) // at exit
	case "hang":
		go func() { time.Sleep(time.Hour) }()
		fallthrough
	case "cycle":
		var both sync.WaitGroup
		both.Add(2)
		go lockBoth(&left, &right, &both)
		lockBoth(&right, &left, &both)
	case "channel":
		<-make(chan int)
	}
}
