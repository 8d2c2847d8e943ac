package main

import (
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

//go:embed programs
var programs embed.FS

// workload is a shell command that prepares a folder, and one that is measured there.
// Both can read $SCALE and $GOROOT. Whatever the second creates goes under out.
type workload struct {
	name, prepare, run string
	// client, if set, runs beside it, and is never recorded.
	client string
	// onRequest leaves it out unless it is named.
	onRequest bool
	// oneCore compares it with a native run on one core.
	oneCore bool
}

var workloads = []workload{
	{name: "cp", run: `mkdir out; for i in $(seq $SCALE); do cp -a $GOROOT/src out/$i; done`},
	{name: "make", prepare: `for i in $(seq $((60*SCALE))); do cp unit.c u$i.c; done`, run: `mkdir out; exec make -s -j$(nproc)`},
	{name: "forks", run: `for i in $(seq $((500*SCALE))); do /bin/true; done`},
	{name: "server", run: `exec /usr/bin/python3 programs/echo.py $((20000*SCALE))`},
	{name: "syscalls", prepare: `gcc -O2 programs/calls.c -o calls`, run: `exec ./calls $((1000000*SCALE))`},
	{name: "python", run: `exec /usr/bin/python3 programs/words.py $((150*SCALE))`},
	{name: "gzip", prepare: tarOfGo, run: `exec gzip -c $(yes in | head -$SCALE) >out`},
	{name: "node", run: `exec node programs/words.js $((50*SCALE))`},
	{name: "gotest", prepare: `go test -c -o flate.test compress/flate`, run: flateTest},
	{name: "race", prepare: buildThreads, run: `exec ./threads 1 1 $((10000000*SCALE))`},
	inC("connections", `16 $((4000*SCALE))`),
	{name: "ringecho", prepare: buildEcho, run: "exec ./echo server" + echoes, client: "exec ./echo client" + echoes},
	{name: "ringecho-multishot", prepare: buildEcho, run: "exec ./echo server" + echoes + " multishot", client: "exec ./echo client" + echoes},
	{name: "ringecho-both", prepare: buildEcho, run: "exec ./echo both" + echoes},
	{name: "fio-uring", prepare: fioFile, run: fio + "io_uring"},
	{name: "fio-aio", prepare: fioFile, run: fio + "libaio"},
	{name: "goweb", prepare: `go build -o web programs/web.go`, run: `exec ./web $((3000*SCALE))`},
	inC("queue", `$((200000*SCALE))`),
	inC("barriers", `$((10000*SCALE))`, "-fopenmp"),
	inC("matrix", `$((4*SCALE))`),
	{name: "xz", prepare: tarOfGo, run: `exec xz -T2 -2 -c $(yes in | head -$SCALE) >out`},
	{name: "zstd", prepare: tarOfGo, run: `exec zstd -q -T2 -9 -c $(yes in | head -$((2*SCALE))) >out`},
	inC("timer", `128 $((100*SCALE))`),
	{name: "pipelines", run: `seq $((200*SCALE)) | xargs -P$(nproc) -I{} sh -c 'echo {} | tr 0-9 a-j | wc -c >/dev/null'`},
	inC("mappings", `$((3*SCALE))`),
	inC("crowd", `5000 $SCALE`),
	inC("stamps", `$((20000000*SCALE))`),
	{name: "true", run: `exec /bin/true`},
	i386("syscalls32", "calls", `$((30000*SCALE))`),
	i386("queue32", "queue", `$((200000*SCALE))`),
	{name: "gotest32", prepare: `GOARCH=386 go test -c -o flate.test compress/flate`, run: flateTest, onRequest: true},
	{name: "heap", prepare: buildThreads, run: `exec ./threads 4096 10240 $((3000*SCALE))`, onRequest: true, oneCore: true},
}

const (
	buildThreads = `gcc -O2 -pthread programs/threads.c -o threads`
	buildEcho    = `gcc -O2 programs/ringecho.c -luring -o echo`
	echoes       = ` 16 $((10000*SCALE))`
	flateTest    = `here=$PWD; cd $GOROOT/src/compress/flate; exec $here/flate.test -test.short -test.count=$((2*SCALE))`
	fioFile      = `head -c 64M /dev/urandom >in`
	fio          = `exec fio --name=read --filename=in --thread --rw=randread --direct=1 --iodepth=32 --clocksource=clock_gettime --loops=$SCALE --ioengine=`
	tarOfGo      = `tar cf - -C $GOROOT src | head -c 40000000 >in`
)

// inC is the workload that runs the C program of its name.
func inC(name, args string, flags ...string) workload {
	return workload{name: name, prepare: fmt.Sprintf("gcc -O2 -pthread %s programs/%s.c -o program", strings.Join(flags, " "), name), run: "exec ./program " + args}
}

// i386 is a workload that runs a C program as a 32-bit one.
func i386(name, program, args string) workload {
	w := inC(program, args, "-m32")
	w.name, w.onRequest = name, true
	return w
}

// populate writes the files that the workloads share.
func populate(dir string) error {
	var unit strings.Builder
	unit.WriteString("#include <stdio.h>\n#include <string.h>\n")
	for i := range 12 {
		fmt.Fprintf(&unit, "void hash%d(const char *s) { unsigned h = 0; for (; *s; s++) h = h * %d ^ *s; printf(\"%%x\", h); }\n", i, 2*i+31)
	}
	for name, text := range map[string]string{
		"unit.c":   unit.String(),
		"Makefile": "all: $(patsubst %.c,out/%.o,$(wildcard u[0-9]*.c))\nout/%.o: %.c\n\tgcc -O2 -c $< -o $@\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	return os.CopyFS(dir, programs)
}
