package explain

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
)

func TestSenderOfASignalThatIsRaisedAgain(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"TERM", "ABRT"} {
		script := `ulimit -c 0; trap 'trap - $0; kill -$0 $$' $0; bash -c "kill -$0 $$"; exit 1`
		r := report(t, record(t, "sh", "-c", script, name))
		if r.Cause != explain.Signal {
			t.Errorf("the cause is %s", r.Cause)
		}
		contains(t, r.Summary, "(bash) sent the signal", "A handler caught it at")
	}
}
