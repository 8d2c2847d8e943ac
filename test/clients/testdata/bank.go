// Four goroutines pay into one account, strictly in turn, each on a thread of its own.
// The tests name lines by number.
package main

import (
	"fmt"
	"runtime"
	"sync"
)

var balance int

func deposit(amount int) {
	before := balance
	balance = before + amount
}

func teller(id int, turn, next chan struct{}, done *sync.WaitGroup) {
	runtime.LockOSThread()
	<-turn
	deposit(id * 10)
	close(next)
	done.Done()
	select {}
}

func double(n int) int { return 2 * n }

func main() {
	var done sync.WaitGroup
	first := make(chan struct{})
	for id, turn := 1, first; id <= 4; id++ {
		next := make(chan struct{})
		done.Add(1)
		go teller(id, turn, next, &done)
		turn = next
	}
	close(first)
	done.Wait()
	fmt.Println("balance", balance, double(balance))
}

// spin is only for a debugger to call. The reference in init keeps it in the program.
func spin() {
	println("spinning")
	for balance >= 0 {
	}
}

func init() {
	if balance < 0 {
		spin()
	}
}
