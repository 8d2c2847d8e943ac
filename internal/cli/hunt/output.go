package hunt

import (
	"bufio"
	"bytes"
	"io"
	"os"

	"github.com/reprise-dev/reprise/internal/record/processor"
)

// tailSize is how much of a run's output is kept to show.
const tailSize = 4 << 10

// splitOutput divides what a recorder printed into the program's output, and its own warnings that the trace may not be portable.
func splitOutput(f *os.File) (program io.Reader, warnings []string) {
	const prefix, endless = "reprise: ", 1 << 62
	var parts []io.Reader
	var start, end int64
	for lines := bufio.NewReaderSize(io.NewSectionReader(f, 0, endless), 64<<10); ; {
		line, _ := lines.ReadSlice('\n') // or a piece of a long one
		if len(line) == 0 {
			return io.MultiReader(append(parts, io.NewSectionReader(f, start, end-start))...), warnings
		}
		if at := bytes.Index(line, []byte(prefix+processor.Unportable)); at >= 0 {
			warnings = append(warnings, string(bytes.TrimSpace(line[at+len(prefix):])))
			parts, start = append(parts, io.NewSectionReader(f, start, end+int64(at)-start)), end+int64(len(line))
		}
		end += int64(len(line))
	}
}

// tail keeps the last of what is written to it.
type tail []byte

func (t *tail) Write(b []byte) (int, error) {
	*t = append(*t, b...)
	*t = (*t)[max(0, len(*t)-tailSize):]
	return len(b), nil
}
