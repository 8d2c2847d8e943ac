package debugger

import (
	"context"
	"fmt"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Explain takes the explanation from the trace's cache, where the command explain looks too, or else finds it in a session of its own.
func Explain(ctx context.Context, t *trace.Trace, c session.Choice, r session.Range, o timeline.Options) (*explain.Report, error) {
	return session.Remembered(t, c, fmt.Sprint("explain ", r, false),
		func() (*session.Session, error) { return session.Open(t, c, o) },
		func(s *session.Session) (*explain.Report, error) { return explain.Explain(ctx, s, r) })
}
