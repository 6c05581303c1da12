// Preemption and profiling signals, collection, growing stacks, faults, sockets and children.
package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

type node struct{ left, right *node }

func tree(depth int) *node {
	if depth == 0 {
		return &node{}
	}
	return &node{tree(depth - 1), tree(depth - 1)}
}

func (n *node) size() int {
	if n.left == nil {
		return 1
	}
	return 1 + n.left.size() + n.right.size()
}

func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

func panicOf(action func()) (reason any) {
	defer func() { reason = recover() }()
	action()
	return
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// These loops call nothing, so a collection can stop them only with a signal.
func collectWhileSpinning() {
	var stop int32
	spins := make(chan int)
	for i := 0; i < 3; i++ {
		go func() {
			count := 0
			for atomic.LoadInt32(&stop) == 0 {
				count++
			}
			spins <- count
		}()
	}
	for i := 0; i < 3; i++ {
		time.Sleep(time.Millisecond)
		runtime.GC()
	}
	atomic.StoreInt32(&stop, 1)
	fmt.Println("~ spins", <-spins, <-spins, <-spins)
}

func main() {
	var profile bytes.Buffer
	must(0, pprof.StartCPUProfile(&profile))
	collectWhileSpinning()

	var group sync.WaitGroup
	var total, racy int64
	for g := int64(1); g <= 8; g++ {
		group.Add(1)
		go func(g int64) {
			defer group.Done()
			for i := 0; i < 12; i++ {
				atomic.AddInt64(&total, int64(tree(13).size()+descend(20000)))
				racy = racy*31 + g
			}
		}(g)
	}
	group.Wait()
	pprof.StopCPUProfile()
	fmt.Println("total", total)
	fmt.Println("~ racy", racy, profile.Len(), time.Now().UnixNano())

	var nothing *node
	fmt.Println(panicOf(func() { nothing.size() }))

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, r.URL.Path)
	}))
	lengths := make(chan int)
	for i := 0; i < 40; i++ {
		go func(i int) {
			response := must(http.Get(fmt.Sprint(server.URL, "/", i)))
			defer response.Body.Close()
			lengths <- len(must(io.ReadAll(response.Body)))
		}(i)
	}
	sum := 0
	for i := 0; i < 40; i++ {
		sum += <-lengths
	}
	server.Close()
	fmt.Println("http", sum)

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	fmt.Print(string(must(exec.Command("sh", "-c", "kill -USR1 $PPID; echo child").Output())))
	fmt.Println(<-signals)
	// The runtime makes every thread repeat this call, from a signal handler.
	fmt.Println("setgid", syscall.Setgid(os.Getgid()))
}
