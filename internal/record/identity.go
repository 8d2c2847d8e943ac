package record

import (
	"os"
	"strconv"
	"strings"

	"github.com/reprise-dev/reprise/internal/tracee"
)

// identity is how a task knows itself. In a pid namespace, that is not how we know it.
type identity struct {
	tid       tracee.Tid
	namespace string // empty if it is ours
	init      bool   // its process is the first of that namespace
}

func (t *task) identity() identity {
	if t.self.tid != 0 {
		return t.self
	}
	t.self.tid = t.Tid
	status, _ := t.Tid.Read("status")
	if ids := strings.Fields(tracee.Field(status, "NSpid")); len(ids) > 1 {
		tid, _ := strconv.Atoi(ids[len(ids)-1])
		namespace, _ := os.Readlink(t.Tid.Path("ns/pid"))
		t.self = identity{tracee.Tid(tid), namespace, strings.HasSuffix(tracee.Field(status, "NStgid"), "\t1")}
	}
	return t.self
}

// known returns the task of this recording that t means by tid, if any; 0 names t.
func (r *recorder) known(t *task, tid uint64) (*task, bool) {
	if int32(tid) == 0 {
		return t, true
	}
	namespace := t.identity().namespace
	if namespace == "" {
		t = r.tasks[tracee.Tid(tid)]
		return t, t != nil
	}
	for _, other := range r.tasks {
		if id := other.identity(); id.tid == tracee.Tid(tid) && id.namespace == namespace {
			return other, true
		}
	}
	return nil, false
}

// idOf is the id by which t knows another task.
func (t *task) idOf(other *task) tracee.Tid {
	if t.identity().namespace == "" {
		return other.Tid
	}
	return other.identity().tid
}
