package attach

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// A service is a server that nobody here wrote, or a few lines on a runtime's own.
type service struct {
	name  string
	flags []string // of attach
	// command starts it on a port, with some megabytes of live data.
	command func(t testing.TB, box *testkit.Sandbox, port string, megabytes int) []string
	ask     func(conn *bufio.ReadWriter, text string) (answer string, err error)
}

var services = []service{
	{"redis", nil, func(_ testing.TB, _ *testkit.Sandbox, port string, _ int) []string {
		return []string{"redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--enable-debug-command", "yes"}
	}, askRedis},
	{"nginx", []string{"--tree"}, func(_ testing.TB, box *testkit.Sandbox, port string, _ int) []string {
		config := box.Write("nginx.conf", `daemon off; worker_processes 2; pid pid; events {}
			http { access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
				server { listen 127.0.0.1:`+port+`; location / { return 200 $uri; } } }`)
		return []string{"nginx", "-p", box.Dir, "-c", config, "-e", "error.log"}
	}, askHTTP},
	{"go", nil, func(t testing.TB, _ *testkit.Sandbox, port string, megabytes int) []string {
		return []string{testkit.Compile(t, "testdata/web.go"), "127.0.0.1:" + port, strconv.Itoa(megabytes)}
	}, askHTTP},
	{"java", nil, func(_ testing.TB, box *testkit.Sandbox, port string, megabytes int) []string {
		return []string{"java", fmt.Sprintf("-Xmx%dm", 256+megabytes*3/2), box.Copy("testdata/Web.java"), port, strconv.Itoa(megabytes)}
	}, askHTTP},
}

func send(conn *bufio.ReadWriter, request string) error {
	_, _ = conn.WriteString(request) // Flush reports any error
	return conn.Flush()
}

func askHTTP(conn *bufio.ReadWriter, text string) (string, error) {
	if err := send(conn, "GET "+text+" HTTP/1.1\r\nHost: localhost\r\n\r\n"); err != nil {
		return "", err
	}
	response, err := http.ReadResponse(conn.Reader, nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close() //nolint:errcheck // it has been read
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func askRedis(conn *bufio.ReadWriter, text string) (answer string, err error) {
	key, size := text[:2], 0
	if err := send(conn, "SET "+key+" "+text+"\r\nGET "+key+"\r\n"); err != nil {
		return "", err
	}
	_, err = fmt.Fscanf(conn, "+OK\n$%d\n%s\n", &size, &answer)
	return answer, err
}

// server is a service, running.
type server struct {
	service
	box          *testkit.Sandbox
	pid, address string

	answered atomic.Int64
	mu       sync.Mutex
	last     time.Time     // of an answer
	silence  time.Duration // the longest time between two
}

func (s service) start(t testing.TB, megabytes int) *server {
	box := newSandbox(t)
	box.Deadline = time.Hour
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	address := listener.Addr().String()
	check(t, listener.Close())
	_, port, _ := net.SplitHostPort(address)
	command := s.command(t, box, port, megabytes)
	process := box.Start(box.Command(command[0], command[1:]...))
	var conn net.Conn
	if !testkit.Eventually(3*time.Minute, func() bool { conn, err = net.Dial("tcp", address); return err == nil }) {
		t.Fatal(err)
	}
	defer conn.Close() //nolint:errcheck // nothing is lost
	if s.name == "redis" {
		_, _ = fmt.Fprintf(conn, "DEBUG POPULATE %d key 1000\r\n", megabytes*1000)
		_, err = fmt.Fscanf(conn, "+OK\n")
		check(t, err)
	}
	return &server{service: s, box: box, pid: strconv.Itoa(process.Process.Pid), address: address}
}

// load keeps four clients busy until the result is called. Any request that fails, fails the test.
func (s *server) load(t testing.TB) (stop func()) {
	var clients sync.WaitGroup
	var stopped atomic.Bool
	s.longestSilence()
	for client := range 4 {
		clients.Go(func() {
			for !stopped.Load() {
				if err := s.converse(client, &stopped); err != nil {
					t.Errorf("a request to %s failed: %v", s.name, err)
					return
				}
			}
		})
	}
	return sync.OnceFunc(func() {
		stopped.Store(true)
		clients.Wait()
	})
}

func (s *server) converse(client int, stopped *atomic.Bool) error {
	conn, err := net.Dial("tcp", s.address)
	if err != nil {
		return err
	}
	defer conn.Close() //nolint:errcheck // nothing is lost
	_ = conn.SetDeadline(time.Now().Add(2 * time.Minute))
	buffered := bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))
	for i := 0; i < 500 && !stopped.Load(); i++ {
		text := fmt.Sprintf("/%d/%d", client, s.answered.Load())
		if answer, err := s.ask(buffered, text); err != nil || answer != text {
			return fmt.Errorf("asked %q, got %q: %w", text, answer, err)
		}
		s.answered.Add(1)
		s.mu.Lock()
		s.silence, s.last = max(s.silence, time.Since(s.last)), time.Now()
		s.mu.Unlock()
	}
	return nil
}

// longestSilence is the longest time without an answer since the last call.
func (s *server) longestSilence() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	longest := s.silence
	s.silence, s.last = 0, time.Now()
	return longest
}

func (s *server) serve(t testing.TB, requests int64) {
	t.Helper()
	enough := s.answered.Load() + requests
	if !testkit.Eventually(2*time.Minute, func() bool { return s.answered.Load() >= enough || t.Failed() }) || t.Failed() {
		t.Fatalf("%s has stopped answering", s.name)
	}
}

// round attaches, records some requests, and detaches. It returns the recorder, and the longest silences of the three steps.
func (s *server) round(t testing.TB, requests int64) (r *recorder, silences [3]time.Duration) {
	t.Helper()
	s.serve(t, requests)
	s.longestSilence()
	r = attach(t, s.box, s.pid, s.flags...)
	s.serve(t, 20)
	silences[0] = s.longestSilence()
	s.serve(t, requests)
	s.box.Must("reprise", "save", "-o", r.dir+"-saved", s.pid) // this waits for the first snapshot, as detaching would
	s.serve(t, 20)
	silences[1] = s.longestSilence()
	s.box.Must("reprise", "detach", s.pid)
	s.serve(t, 20)
	silences[2] = s.longestSilence()
	return r, silences
}

func (s *server) replay(t testing.TB, r *recorder) {
	t.Helper()
	r.replays(t, s.box, "runs on")
	expect(t, s.box.Must("reprise", "dump", r.dir).Stdout, `(write|writev|sendto)\(`)
	check(t, os.RemoveAll(r.dir))
	check(t, os.RemoveAll(r.dir+"-saved"))
}

func TestServicesUnderLoad(t *testing.T) {
	for _, s := range services {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s := s.start(t, 32)
			for range *rounds {
				stop := s.load(t)
				t.Cleanup(stop)
				r, _ := s.round(t, 500)
				stop()
				s.replay(t, r)
			}
			stop := s.load(t)
			defer stop()
			r := attach(t, s.box, s.pid, s.flags...)
			s.serve(t, 500)
			check(t, r.Process.Process.Signal(syscall.SIGKILL))
			r.finish()
			s.serve(t, 500)
		})
	}
}

// rate is the requests a second that the service answers in one slice of time.
func (s *server) rate(t testing.TB) float64 {
	before, began, stop := s.answered.Load(), time.Now(), s.load(t)
	time.Sleep(250 * time.Millisecond)
	stop()
	return float64(s.answered.Load()-before) / time.Since(began).Seconds()
}

// BenchmarkServices attaches to each service, with a heap of 1 GB, as often as -rounds says. The machine's speed drifts,
// so throughput afterwards is compared with that of a twin which was never recorded, in alternate slices of time.
func BenchmarkServices(b *testing.B) {
	for _, s := range services {
		b.Run(s.name, func(b *testing.B) {
			s, twin := s.start(b, 1024), s.start(b, 1024)
			compare := func() float64 {
				var ratios []float64
				for range 30 {
					ratios = append(ratios, s.rate(b)/twin.rate(b))
				}
				return slices.Sorted(slices.Values(ratios))[len(ratios)/2]
			}
			compare() // for compilers to warm up
			before := compare()
			var silences [3][]time.Duration
			for range *rounds {
				stop := s.load(b)
				b.Cleanup(stop)
				r, took := s.round(b, 5000)
				stop()
				s.replay(b, r)
				for i := range took {
					silences[i] = append(silences[i], took[i])
				}
			}
			for i, step := range []string{"attach", "recording", "detach"} {
				slices.Sort(silences[i])
				b.ReportMetric(silences[i][*rounds/2].Seconds()*1e3, step+"-median-ms")
				b.ReportMetric(silences[i][*rounds-1].Seconds()*1e3, step+"-worst-ms")
			}
			b.ReportMetric(before, "before/twin")
			b.ReportMetric(compare(), "after/twin")
		})
	}
}
