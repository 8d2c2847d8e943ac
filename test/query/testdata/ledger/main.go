package main

import "fmt"

type base struct{ ID int }

type account struct {
	base
	Owner   string
	History []int32
	Tags    map[string]bool
	Parent  *account
	Err     error
}

var balance int

//go:noinline
func (a *account) deposit(amount int, note string) {
	balance += amount // @deposit
	a.History = append(a.History, int32(amount))
	a.Tags[note] = true
}

//go:noinline
func grow(depth int) int {
	var room [512]byte
	if room[depth] = 1; depth == 0 {
		return 0
	}
	return grow(depth-1) + int(room[1])
}

//go:noinline
func count() int {
	steps := 1 // @steps
	for range 3 {
		grow(steps * 20)
		steps *= 2 // @double
	}
	return steps
}

func main() {
	a := &account{base: base{4}, Owner: "ann", Tags: map[string]bool{}}
	for i, note := range []string{"pay", "gift", "pay"} {
		a.deposit(10*(i+1), note)
	}
	fmt.Println(balance, count())
}
