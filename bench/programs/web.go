//go:build ignore

// A net/http service on loopback. Eight clients in a child process each make the given number of requests.
package main

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"time"
)

const clients = 8

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	if len(os.Args) > 2 {
		ask(os.Args[2], must(strconv.Atoi(os.Args[1])))
		return
	}
	var mu sync.Mutex
	var order uint32 // a hash of the requests, as they came
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		order = crc32.Update(order, crc32.IEEETable, []byte(r.URL.Path))
		answer := map[string]any{"path": r.URL.Path, "order": order, "time": time.Now()}
		mu.Unlock()
		w.Write(must(json.Marshal(answer)))
	}))
	child := exec.Command(os.Args[0], os.Args[1], "http://"+listener.Addr().String())
	child.Stderr = os.Stderr
	must(child.Output())
	mu.Lock()
	fmt.Println("laps", order)
}

func ask(url string, requests int) {
	var group sync.WaitGroup
	for id := range clients {
		client := http.Client{Transport: &http.Transport{}}
		group.Go(func() {
			for i := range requests {
				response := must(client.Get(fmt.Sprintf("%s/%d/%d", url, id, i)))
				must(io.Copy(io.Discard, response.Body))
				response.Body.Close()
			}
		})
	}
	group.Wait()
}
