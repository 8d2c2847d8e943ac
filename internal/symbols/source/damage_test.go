package source

import (
	"bytes"
	"debug/elf"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// readAll asks a file everything, and returns how many addresses have a line.
func readAll(contents []byte, code *elf.Section) (f *File, lines int) {
	f = NewLibrary(nil).parse("program", bytes.NewReader(contents))
	r := linux.Span(linux.Addr(code.Addr), code.Size)
	p := &Program{Modules: []*Module{{File: f, Range: r}}}
	for pc := r.Start; pc < r.End; pc += 7 {
		if p.Places(pc)[0].Line != 0 {
			lines++
		}
		f.Rules(uint64(pc))
		p.Entry(pc)
	}
	return f, lines
}

func TestDamageIsAnErrorNotAPanic(t *testing.T) {
	sound, err := os.ReadFile(testkit.Compile(t, "../../../test/explain/testdata/crashes.c", "-O2", "-w"))
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := elf.NewFile(bytes.NewReader(sound))
	if err != nil {
		t.Fatal(err)
	}
	code := parsed.Section(".text")
	if f, lines := readAll(sound, code); f.Err() != nil || lines == 0 {
		t.Fatalf("the sound file has %d lines, and the error %v", lines, f.Err())
	}
	random, noticed := rand.New(rand.NewPCG(1, 2)), 0
	for range 500 {
		damaged := bytes.Clone(sound)
		for range 20 {
			damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		}
		if f, _ := readAll(damaged, code); f.Err() != nil {
			noticed++
		}
	}
	if noticed == 0 {
		t.Error("no damage was reported")
	}
}
