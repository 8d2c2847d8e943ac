package trace

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

// sample returns an events file of three processes, each committed before it ends.
func sample(t testing.TB) []byte {
	w := newWriter(t)
	for id := SpaceID(1); id <= 3; id++ {
		p := Process{Pid: Tid(id), First: w.last + 1, Spaces: []SpaceID{id}}
		w.PutSpace(Space{ID: id, First: p.First})
		w.PutProcess(p)
		w.Commit()
		appendTypical(w, w.last+1)
		w.Append(&Event{Seq: w.last + 1, Space: id, Calls: make([]byte, 2*minCompressed)})
		p.Last = w.last + 1
		w.PutProcess(p)
		w.Commit()
		w.Append(&Event{Seq: p.Last, Space: id, Kind: KindExit})
		w.EndSpace(id)
	}
	must(t, w.Close())
	data, err := os.ReadFile(filepath.Join(w.Dir(), EventsName))
	must(t, err)
	return data
}

func TestTruncationAtEveryLength(t *testing.T) {
	dir := t.TempDir()
	data := sample(t)
	writeEvents(t, dir, data)
	_, all, err := readAll(dir)
	must(t, err)
	var lasts []Seq
	for n := range len(data) {
		writeEvents(t, dir, data[:n])
		tr, events, err := readAll(dir)
		if err != nil {
			if len(lasts) > 0 || !strings.Contains(err.Error(), "cut short") {
				t.Fatalf("%d bytes: %v", n, err)
			}
			continue
		}
		lasts = append(lasts, tr.Last)
		if tr.Complete || len(events) != int(tr.Last) || tr.Last > 0 && !reflect.DeepEqual(events, all[:tr.Last]) {
			t.Fatalf("%d bytes: complete %v, last %d, %d events", n, tr.Complete, tr.Last, len(events))
		}
		if slices.ContainsFunc(tr.Spaces, func(s Space) bool { return s.First > tr.Last }) ||
			slices.ContainsFunc(tr.Processes, func(p Process) bool { return max(p.First, p.Last) > tr.Last }) {
			t.Fatalf("%d bytes: the future shows after event %d: %v %v", n, tr.Last, tr.Spaces, tr.Processes)
		}
	}
	if got, want := slices.Compact(lasts), []Seq{0, 2, 3, 5, 6, 8}; !slices.Equal(got, want) {
		t.Errorf("opened up to %v, want %v", got, want)
	}
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	dir := t.TempDir()
	data := sample(t)
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		writeEvents(t, dir, data)
		if _, _, err := readAll(dir); !isTraceError(err) {
			t.Fatalf("byte %d, bit %d: %v", bit/8, bit%8, err)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
}

// forge wraps any bytes in chunks with good checksums, to reach the decoders.
func forge(meta, events []byte, kind chunkKind, size uint32) []byte {
	file := le.AppendUint32([]byte(magic), formatVersion)
	add := func(h chunkHeader, payload []byte) {
		var b [chunkHeaderSize]byte
		h.stored, h.sum = uint32(len(payload)), xxh3.Hash(payload)
		h.put(&b, int64(len(file)))
		file = slices.Concat(file, b[:], payload)
	}
	add(chunkHeader{kind: chunkRaw, size: uint32(len(meta))}, meta)
	add(chunkHeader{kind: kind, stream: 1, size: size}, events)
	add(chunkHeader{kind: chunkEnd, seq: 1000}, nil)
	return file
}

func forgeRaw(events ...byte) []byte { return forge([]byte{0}, events, chunkRaw, uint32(len(events))) }

func TestErrorsNameTheCause(t *testing.T) {
	events := func(data []byte) func(string) { return func(dir string) { writeEvents(t, dir, data) } }
	for _, c := range []struct {
		want string
		make func(dir string)
	}{
		{"no such folder", func(dir string) { must(t, os.Remove(dir)) }},
		{"not a reprise trace", func(string) {}},
		{"not a reprise trace", events([]byte("party at eight\n"))},
		{"not a regular file", func(dir string) { must(t, unix.Mkfifo(filepath.Join(dir, EventsName), 0o600)) }},
		{"recorded by rr", func(dir string) {
			for _, name := range []string{"version", "events", "data", "mmaps", "tasks"} {
				must(t, os.WriteFile(filepath.Join(dir, name), []byte("85\n"), 0o600))
			}
		}},
		{"upgrade reprise", events(le.AppendUint32([]byte(magic), formatVersion+1))},
		{"stray data", events(append(sample(t), 0))},
		{"bad chunk header", events(forge([]byte{0}, []byte{0}, chunkZstd, 1<<31))},
		{"bad compressed data", events(forge([]byte{0}, []byte{0}, chunkZstd, 100))},
		{"bad compressed data", events(forge([]byte{0}, []byte{0}, chunkS2, 100))},
		{"length runs past", events(forgeRaw(binary.AppendUvarint([]byte{1, 2, 1, 7}, 1<<62)...))},
		{"record runs past", events(forgeRaw(1, 2, 1))},
		{"unknown field", events(forgeRaw(1, 2, 1, 99, 0))},
		{"out of range", events(forgeRaw(1, 2, 1, 5, 0xff, 0x7f, 0))},
		{"out of order", events(forgeRaw(1, 2, 1, 0, 0))},
	} {
		dir := t.TempDir()
		c.make(dir)
		if _, _, err := readAll(dir); !isTraceError(err) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func FuzzReader(f *testing.F) {
	dir := f.TempDir()
	writeEvents(f, dir, sample(f))
	tr, err := Open(dir)
	must(f, err)
	defer tr.Close()
	meta, err := tr.load(&tr.streams[metaStream][1])
	must(f, err)
	events, err := tr.load(&tr.streams[1][0])
	must(f, err)
	f.Add(meta, events)
	f.Add([]byte{0}, sample(f))
	f.Fuzz(func(t *testing.T, meta, events []byte) {
		for _, file := range [][]byte{events, forge(meta, events, chunkRaw, uint32(len(events))), forge(meta, events, chunkZstd, 1000)} {
			writeEvents(t, dir, file)
			if _, _, err := readAll(dir); err != nil && !isTraceError(err) {
				t.Fatal(err)
			}
		}
	})
}

func sampleCall() []byte {
	var b []byte
	for _, word := range []uint64{80 | 257<<32 | 2<<48 | 2<<56, 3, 10, 20, 0x1000, 3 | PartString<<32, 0x636261, 0x2000, 8, 0x0101010101010101} {
		b = le.AppendUint64(b, word)
	}
	return b
}

func TestParseCall(t *testing.T) {
	got, err := ParseCall(append(sampleCall(), "next"...))
	want := Call{
		Syscall: Syscall{Nr: 257, Args: [6]uint64{10, 20}, Result: 3, Strings: []string{"abc"}},
		Writes:  []Op{{Addr: 0x2000, Data: bytes.Repeat([]byte{1}, 8)}},
		Size:    80,
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for n := range want.Size {
		b := sampleCall()
		le.PutUint32(b, uint32(n))
		if _, err := ParseCall(b); err == nil {
			t.Errorf("accepted a size of %d", n)
		}
	}
}

func FuzzParseCall(f *testing.F) {
	f.Add(sampleCall())
	f.Fuzz(func(t *testing.T, b []byte) {
		if c, err := ParseCall(b); err == nil && (c.Size < CallHeaderSize || c.Size > len(b)) {
			t.Fatalf("size %d of %d", c.Size, len(b))
		}
	})
}
