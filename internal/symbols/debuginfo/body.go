package debuginfo

// BodyOf returns where the function that starts at an address has its arguments in place.
func (x *Index) BodyOf(entry uint64) uint64 {
	s := x.SiteAt(entry)
	if s.Frame == nil {
		return entry
	}
	return s.pastPrologue().Addr
}
