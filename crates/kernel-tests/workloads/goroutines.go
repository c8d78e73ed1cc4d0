// `goroutines N` serves N requests at once, each in a new goroutine, whose stack has to grow.
// Every fifth sleeps for 200 ms, so that it can wake on another thread.
// `goroutines spin` uses CPU time in main.burn, and `goroutines hang` leaves three calls open.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"sync"
	"time"
)

type server struct{ done sync.WaitGroup }

type request struct{ method string }

//go:noinline
func descend(depth int) int {
	var room [256]int
	room[depth] = depth
	if depth == 1 {
		return 0
	}
	return descend(depth-1) + room[depth]
}

//go:noinline
func handle(id int, path string, from *request) int {
	if id%5 == 0 {
		time.Sleep(200 * time.Millisecond)
	}
	return descend(20) + len(path) + len(from.method)
}

//go:noinline
func (s *server) serve(id int) {
	// Neither string ends with a NUL, and the second is empty for half of the requests.
	methods := [2]string{"", "GETTING"[:3]}
	handle(id, "/orders/new"[:7], &request{methods[id%2]})
	s.done.Done()
}

//go:noinline
func burn() (sum int) {
	for i := 0; i < 50_000_000; i++ {
		sum = (sum*31 + i) % 1_000_003
	}
	return sum
}

//go:noinline
func spin() int { return burn() + 1 }

//go:noinline
func hang(started *sync.WaitGroup) {
	descend(20)
	started.Done()
	time.Sleep(time.Hour)
}

//go:noinline
func startHanging(started *sync.WaitGroup) { hang(started) }

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: goroutines N|spin|hang")
	}
	var s server
	switch count, err := strconv.Atoi(os.Args[1]); {
	case os.Args[1] == "spin":
		fmt.Println(spin())
	case os.Args[1] == "hang":
		// It starts them at the first line of its input, and exits at the end of that.
		fmt.Println("ready")
		fmt.Scanln()
		s.done.Add(3)
		for i := 0; i < 3; i++ {
			go startHanging(&s.done)
		}
		s.done.Wait()
		fmt.Println("hanging")
		io.Copy(io.Discard, os.Stdin)
	case err != nil:
		log.Fatal(err)
	default:
		s.done.Add(count)
		for id := 0; id < count; id++ {
			go s.serve(id)
		}
		s.done.Wait()
	}
}
