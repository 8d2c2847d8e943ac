package session

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

// remembered is an answer, with the stamps of the files outside the trace that it depends on.
type remembered[T any] struct {
	Outside map[string]string
	Answer  *T
}

// Remembered returns the answer to a question from the trace's cache. If that lacks it, it calls open and then
// ask, and keeps the answer. question must hold all that the answer depends on, besides the trace and the process.
func Remembered[T any](t *trace.Trace, c Choice, question string, open func() (*Session, error), ask func(*Session) (*T, error)) (*T, error) {
	question = fmt.Sprintf("%s, of %d from %d %v, with %q", question, c.Pid, c.First, c.FromFork, os.Getenv("DEBUGINFOD_URLS"))
	answers := store.AnswersOf(t)
	var kept remembered[T]
	if json.Unmarshal(answers.Get(question), &kept) == nil && kept.Answer != nil && maps.Equal(kept.Outside, stamps(slices.Collect(maps.Keys(kept.Outside)))) {
		return kept.Answer, nil
	}
	s, err := open()
	if err != nil {
		return nil, err
	}
	defer s.Close()
	answer, err := ask(s)
	if s.noteOutside(s.Library); err != nil || s.unsure {
		return answer, err
	}
	// JSON replaces bytes that are not UTF-8, so an answer that has any would come back changed.
	data, err := json.Marshal(remembered[T]{stamps(s.outside), answer})
	if err == nil && !bytes.Contains(data, []byte(`\ufffd`)) {
		answers.Put(question, data)
	}
	return answer, nil
}

// Unsure says that a search has failed, perhaps for a reason that will pass, so that its answer is not kept.
func (s *Session) Unsure() { s.unsure = true }

func (s *Session) noteOutside(l *source.Library) {
	paths, known := l.Outside()
	s.outside, s.unsure = append(s.outside, paths...), s.unsure || !known
}

func stamps(paths []string) map[string]string {
	all := map[string]string{}
	for _, path := range paths {
		all[path] = store.Stamp(path)
	}
	return all
}
