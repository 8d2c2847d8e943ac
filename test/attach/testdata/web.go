//go:build ignore

// Usage: web ADDRESS MEGABYTES. A net/http service with that much live data, which answers each request with its path.
package main

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
)

var heap [][]byte

func main() {
	megabytes, _ := strconv.Atoi(os.Args[2])
	for i := range megabytes {
		heap = append(heap, bytes.Repeat([]byte(strconv.Itoa(1e7+i)), 1<<17))
	}
	log.Fatal(http.ListenAndServe(os.Args[1], http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, r.URL.Path)
	})))
}
