package trace

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise-dev/reprise/internal/linux"
)

// randomize fills v by reflection, so a field that schema.go forgets fails the round trip.
func randomize(r *rand.Rand, v reflect.Value) {
	if v.Kind() != reflect.Struct && r.IntN(4) == 0 {
		return
	}
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString(string(noise(r.IntN(20))))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		randomize(r, v.Elem())
	case reflect.Struct:
		for _, field := range v.Fields() {
			randomize(r, field)
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			unit := noise(1 + r.IntN(1<<r.IntN(10)))
			v.SetBytes(bytes.Repeat(unit, 1+r.IntN(1<<r.IntN(10))))
			return
		}
		n := 1 + r.IntN(3)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			randomize(r, v.Index(i))
		}
	default:
		if v.CanInt() {
			v.SetInt(int64(r.Uint64()) >> r.IntN(64))
		} else {
			v.SetUint(r.Uint64() >> r.IntN(64))
		}
	}
}

func random[T any](r *rand.Rand) *T {
	v := new(T)
	randomize(r, reflect.ValueOf(v).Elem())
	return v
}

func TestEventsRoundTrip(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "trace")
	rapid.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		spaces := rapid.IntRange(1, 60).Draw(t, "spaces")
		w, err := Create(dir, Header{})
		must(t, err)
		defer w.Discard()
		var want []*Event
		var seq Seq
		for range rapid.IntRange(0, 100).Draw(t, "events") {
			e := random[Event](r)
			if len(want) > 0 && r.IntN(4) == 0 {
				// A repeat makes every delta zero.
				*e = *want[len(want)-1]
			}
			seq += Seq(1 + r.IntN(1000))
			e.Seq, e.Space = seq, SpaceID(1+r.IntN(spaces))
			w.Append(e)
			want = append(want, e)
			switch r.IntN(40) {
			case 0:
				w.Commit()
			case 1, 2:
				w.EndSpace(e.Space)
			}
		}
		must(t, w.Close())
		tr, got, err := readAll(dir)
		must(t, err)
		if !tr.Complete || tr.Last != seq || len(got) != len(want) {
			t.Fatalf("complete %v, last %d, %d events; want last %d, %d events", tr.Complete, tr.Last, len(got), seq, len(want))
		}
		for i := range want {
			for field, v := range reflect.ValueOf(*want[i]).Fields() {
				if g := reflect.ValueOf(*got[i]).FieldByIndex(field.Index); !reflect.DeepEqual(g.Interface(), v.Interface()) {
					t.Fatalf("event %d: %s differs; does schema.go code every field?", want[i].Seq, field.Name)
				}
			}
		}
	})
}

func TestLaterMetadataReplacesEarlier(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "trace")
	rapid.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		header := random[Header](r)
		header.Window = false // test/flight has those
		w, err := Create(dir, *header)
		must(t, err)
		defer w.Discard()
		spaces, processes := make([]Space, 5), make([]Process, 5)
		for range 2 {
			for _, i := range r.Perm(5) {
				spaces[i], processes[i] = *random[Space](r), *random[Process](r)
				spaces[i].ID, processes[i].Pid, processes[i].First = SpaceID(2*i+1), 7, Seq(i+1)
				w.PutSpace(spaces[i])
				w.PutProcess(processes[i])
			}
		}
		must(t, w.Close())
		tr, _, err := readAll(dir)
		must(t, err)
		if !reflect.DeepEqual([]any{tr.Header, tr.Spaces, tr.Processes}, []any{*header, spaces, processes}) {
			t.Fatal("metadata differs; does schema.go code every field?")
		}
		if tr.Space(3) != &tr.Spaces[1] || tr.Space(2) != nil {
			t.Fatal("Space finds the wrong record")
		}
	})
}

func TestCopiedCursorsAreIndependent(t *testing.T) {
	w := newWriter(t)
	const events = 300
	for i := range uint64(events) {
		w.Append(&Event{Seq: Seq(i + 1), Space: 1, Regs: &linux.Regs{Rip: i}, Calls: bytes.Repeat([]byte{byte(i)}, 10000)})
	}
	c := finish(t, w).Events(1)
	var wg sync.WaitGroup
	for start := range uint64(events) {
		if saved := c; start%37 == 0 {
			wg.Go(func() {
				for i := start; i < events; i++ {
					e, err := saved.Next()
					if err != nil || e.Regs.Rip != i || bytes.Count(e.Calls, []byte{byte(i)}) != 10000 {
						t.Errorf("from %d: event %d is wrong (%v)", start, i, err)
						return
					}
				}
			})
		}
		e, err := c.Next()
		must(t, err)
		e.Regs.Rip = 0
	}
	wg.Wait()
	if _, err := c.Next(); err != io.EOF {
		t.Errorf("at the end: %v", err)
	}
}

func TestWriterMemoryIsBounded(t *testing.T) {
	huge := append(noise(1<<20), make([]byte, 99<<20)...)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	w := newWriter(t)
	for i := range 1500 {
		w.Append(&Event{Seq: Seq(i + 1), Space: SpaceID(2 + i%500), Calls: huge[:30000]})
	}
	w.Append(&Event{Seq: 2000, Space: 1, Ops: []Op{{Data: huge}}})
	must(t, w.Close())
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 40<<20 {
		t.Errorf("allocated %d MB", used>>20)
	}
	c := finish(t, w).Events(1)
	if e, err := c.Next(); err != nil || !bytes.Equal(e.Ops[0].Data, huge) {
		t.Errorf("the huge event differs (%v)", err)
	}
}

func appendTypical(w *Writer, seq Seq) {
	var data [64]byte
	before, after := linux.Regs{Rip: 0x401000 + uint64(seq%7)}, linux.Regs{Rip: 0x401000, Rax: uint64(seq)}
	w.Append(&Event{
		Seq: seq, Space: 1, Time: int64(seq) * 9000, Kind: KindSyscall, Regs: &before, After: &after,
		Syscall: &Syscall{Strings: []string{"/etc/passwd"}}, Ops: []Op{{Addr: 0x7000, Data: data[:]}},
	})
}

func TestAppendDoesNotAllocate(t *testing.T) {
	w := newWriter(t)
	if n := testing.AllocsPerRun(10000, func() { appendTypical(w, w.last+1) }); n > 0 {
		t.Errorf("%v allocations per event", n)
	}
}

func TestFullDiskIsReported(t *testing.T) {
	w := newWriter(t)
	must(t, w.Close())
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Skip(err)
	}
	w.chunkWriter = newChunkWriter(full, nil)
	w.Append(&Event{Seq: 1, Space: 1, Calls: make([]byte, 2*maxQueuedLarge*maxChunk)})
	if err := w.Close(); err == nil || err != w.Err() {
		t.Errorf("Close: %v; Err: %v", err, w.Err())
	}
}

func TestEventsOutOfOrderAreRefused(t *testing.T) {
	w := newWriter(t)
	w.Append(&Event{Seq: 2, Space: 1})
	w.Append(&Event{Seq: 2, Space: 2})
	if w.Err() == nil {
		t.Error("no error")
	}
}

func BenchmarkAppend(b *testing.B) {
	w := newWriter(b)
	for b.Loop() {
		appendTypical(w, w.last+1)
	}
}

func BenchmarkAppendBulk(b *testing.B) {
	w, calls := newWriter(b), noise(1<<20)
	b.SetBytes(int64(len(calls)))
	for b.Loop() {
		w.Append(&Event{Seq: w.last + 1, Space: 1, Calls: calls})
	}
}

func BenchmarkShortTrace(b *testing.B) {
	for b.Loop() {
		w := newWriter(b)
		for seq := range Seq(200) {
			appendTypical(w, seq+1)
		}
		w.Discard()
	}
}
