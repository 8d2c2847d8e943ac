package sites

import (
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Address finds an instruction of a file in s.
func (p *Patcher) Address(s *proc.Space, site trace.Site) (linux.Addr, bool) {
	for _, c := range p.spaces[s].code {
		if m := &c.mapping; m.File == site.File && site.Offset-m.Offset < m.Len {
			return m.Addr + linux.Addr(site.Offset-m.Offset), true
		}
	}
	return 0, false
}

// SiteAt is the reverse of Address.
func (p *Patcher) SiteAt(s *proc.Space, pc linux.Addr) trace.Site {
	for _, c := range p.spaces[s].code {
		if c.span().Contains(pc) {
			return trace.Site{File: c.mapping.File, Offset: c.mapping.Offset + uint64(pc-c.mapping.Addr)}
		}
	}
	return trace.Site{}
}
