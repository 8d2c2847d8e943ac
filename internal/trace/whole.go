package trace

import "path/filepath"

// CheckFiles reports the first file that replay from the start would need, and that the trace lacks.
// It calls visit with each effect on the way.
func (t *Trace) CheckFiles(visit func(*Op)) error {
	names := map[string]bool{}
	note := func(ops []Op) {
		for i := range ops {
			switch op := &ops[i]; {
			case op.File != "":
				names[string(op.File)] = true
			case op.Kind == OpCloned:
				names[clonedName] = true
			}
			visit(&ops[i])
		}
	}
	notePages := func(ids []PagesID) {
		for _, id := range ids {
			names[id.fileName()] = true
		}
	}
	if t.Origin != nil {
		for _, image := range t.Origin.Images {
			note(image.Ops)
			notePages(image.Pages)
		}
		for _, object := range t.Origin.Objects {
			notePages(object.Pages)
		}
	}
	for e, err := range t.All() {
		if err != nil {
			return err
		}
		note(e.Ops)
	}
	for name := range names {
		if !exists(filepath.Join(t.Dir, name)) {
			return Damaged(t.Dir, "its file %.40q is missing", name)
		}
	}
	return nil
}
