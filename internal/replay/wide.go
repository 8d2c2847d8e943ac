package replay

import "github.com/reprise-dev/reprise/internal/probe"

// Widen says which of the watches of later runs stand for whole ranges.
func (s *Space) Widen(wide probe.Wide) { s.engine.Wide = wide }
