package gdb

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

func FuzzPackets(f *testing.F) {
	for _, seed := range []string{"+$g#67", "\x03$m0,1#00", "$#", frame("Z0,401000,1;X7,22012202142727X3,220127"), frame("Hgp-1.-1"), frame("X0,1:}")} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for r := bufio.NewReader(bytes.NewReader(data)); ; {
			if _, err := readPacket(r, func() {}); err == io.EOF {
				break
			}
		}
		_, rest := splitPacket(string(data))
		point := &fields{rest: rest}
		bytecode.Compile(point.point().Start, point.conditions())
		(&fields{rest: rest}).thread(",")
		(&fields{rest: rest}).binary()

		body, err := readPacket(bufio.NewReader(strings.NewReader(frame(escape(data)))), func() { t.Error("data was taken for Ctrl-C") })
		if back := (&fields{rest: body}).binary(); len(data) < maxPacket/2 && (err != nil || !bytes.Equal(back, data)) {
			t.Errorf("%q came back as %q, %v", data, back, err)
		}
	})
}

// The layout is Intel's, so that this holds on machines without AVX-512.
func TestAVX512Layout(t *testing.T) {
	parts := [8]cpu.Part{cpu.X87: {Offset: 32, Size: 128}, cpu.SSE: {Offset: 160, Size: 256}, cpu.AVX: {Offset: 576, Size: 256},
		cpu.Opmask: {Offset: 1088, Size: 64}, cpu.ZMMHigh: {Offset: 1152, Size: 512}, cpu.ZMMExtra: {Offset: 1664, Size: 1024}}
	want := map[string]int{"ymm15h": 816, "k7": 1144, "zmm15h": 1632, "xmm17": 1728, "ymm17h": 1744, "zmm31h": 2656}
	for _, r := range describeRegisters(linux.AMD64, 0xe7, parts) {
		if offset, ok := want[r.name]; ok {
			xstate := make([]byte, 2688)
			if r.set(&linux.Regs{}, xstate, bytes.Repeat([]byte{9}, r.size)); bytes.IndexByte(xstate, 9) == offset {
				delete(want, r.name)
			}
		}
	}
	if len(want) > 0 {
		t.Errorf("missing or misplaced: %v", want)
	}
}
