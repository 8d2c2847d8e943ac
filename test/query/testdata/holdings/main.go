// Holdings fills maps and interfaces. Each field of held is compared with what Delve makes of it.
package main

import (
	"errors"
	"fmt"
	"io"
	"syscall"
)

type point struct{ X, Y int }

type large struct {
	ID  int
	Pad [20]int64
}

type held struct {
	Ages, None                     map[string]int
	Medium, Huge                   map[int32]int64
	Paths                          map[point][]int
	Indirect                       map[int]large
	Mixed                          map[any]string
	Queue                          chan int
	Plain, Wrapped, Errno, NoError error
	Number, Text, Struct, Map      any
	Wave                           complex64
}

//go:noinline
func look(h *held, p point, err error) { fmt.Println(len(h.Huge), p, err) }

func main() {
	h := &held{
		Ages: map[string]int{"ann": 31}, Medium: map[int32]int64{}, Huge: map[int32]int64{},
		Paths: map[point][]int{{1, 2}: {3, 4}}, Indirect: map[int]large{1: {ID: 7}}, Mixed: map[any]string{1: "one", "two": "2"},
		Queue: make(chan int, 2), Plain: errors.New("boom"), Wrapped: fmt.Errorf("reading: %w", io.EOF), Errno: syscall.ENOENT,
		Number: 42, Text: "text", Struct: point{5, 6}, Map: map[string]bool{"yes": true}, Wave: 0.1 - 2i,
	}
	for i := range int32(60) {
		h.Medium[i] = int64(i) * 3
		delete(h.Medium, i/3)
	}
	for i := range int32(5000) {
		h.Huge[i] = int64(-i)
	}
	h.Queue <- 1
	h.Queue <- 2
	<-h.Queue
	h.Queue <- 3
	look(h, point{1, 2}, h.Plain)
	look(h, point{2, 1}, io.EOF)
	look(h, point{2, 1}, nil)
}
