package races

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
)

var pastTense = map[string]string{"read": "read", "write": "wrote", "update": "updated"}

func (m *Meeting) name() string { return cmp.Or(m.Variable, m.Address) }

// String is a clause that begins with the memory's name.
func (m *Meeting) String() string {
	return fmt.Sprintf("%s: thread %d stood still in %s, about to %s it, while thread %d %s it in %s",
		m.name(), m.Stopped.Tid, place(&m.Stopped.Site), m.Stopped.Kind, m.Other.Tid, pastTense[m.Other.Kind], place(&m.Other.Site))
}

// String is a clause.
func (w *Switch) String() string {
	did := map[string]string{"held": "was held", "split": "was preempted", "stalled": "was stalled", "yielded": "let another go first",
		"torn": "overwrote a change that came between the read and the write of one instruction,"}[w.Kind]
	var text strings.Builder
	fmt.Fprintf(&text, "thread %d %s in %s", w.Tid, cmp.Or(did, w.Kind), place(&w.Site))
	if w.Times > 1 {
		fmt.Fprintf(&text, " (%d times, in any thread)", w.Times)
	}
	if m := w.Met; m != nil {
		fmt.Fprintf(&text, "; meanwhile thread %d %s %s in %s", m.Other.Tid, pastTense[m.Other.Kind], m.name(), place(&m.Other.Site))
	}
	return text.String()
}

// WriteLead writes the race that leads the report, if one does.
func (c *Chaos) WriteLead(w *scene.Writer) {
	if len(c.Races) > 0 && c.Races[0].Leads {
		w.Line("Before that came a data race on %v.", &c.Races[0])
		c.Races[0].write(w)
	}
}

// WriteRest writes the other races, and the switches.
func (c *Chaos) WriteRest(w *scene.Writer) {
	for i := range c.Races {
		if !c.Races[i].Leads {
			c.Races[i].write(w)
		}
	}
	if len(c.Switches) > 0 {
		w.Heading("Switches that chaos forced")
	}
	for _, item := range c.Switches {
		w.Line("  %-8v %v", item.Position, &item)
	}
	if c.Unlisted > 0 {
		w.Line("  ... %d more", c.Unlisted)
	}
}

func (m *Meeting) write(w *scene.Writer) {
	w.Heading("A data race on %s", scene.Label(m.Address, m.Variable))
	w.Line("  Thread %d stood still, about to %s it:", m.Stopped.Tid, m.Stopped.Kind)
	w.Site(&m.Stopped.Site, "    ")
	w.Line("  Thread %d %s it meanwhile:", m.Other.Tid, pastTense[m.Other.Kind])
	w.Site(&m.Other.Site, "    ")
}
