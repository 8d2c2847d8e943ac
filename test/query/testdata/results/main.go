// Results returns values in registers and on the stack, from goroutines whose stacks grow.
package main

import (
	"errors"
	"fmt"
	"runtime"
)

//go:noinline
func divide(a, b int) (float64, error) {
	if b == 0 {
		return 0, errors.New("by zero")
	}
	return float64(a) / float64(b), nil
}

//go:noinline
func rotate(in [3]int8, flag bool) (out [3]int16, name string) {
	return [3]int16{int16(in[1]), int16(in[2]), int16(in[0])}, fmt.Sprint(flag)
}

//go:noinline
func deep(n int) int {
	var pad [512]int
	if pad[n] = n; n == 0 {
		return 0
	}
	return deep(n-1) + pad[n]
}

func main() {
	done := make(chan bool)
	for b := range 2 {
		go func() {
			header := make([]byte, 64)
			fmt.Printf("%s\n", header[:runtime.Stack(header, false)])
			fmt.Println(divide(3, 2*b))
			done <- deep(30) > 0
		}()
		<-done
	}
	fmt.Println(rotate([3]int8{1, 2, 3}, true))
}
