package linux

// Cached reads memory that does not change meanwhile, a page at a time. What its Peek returns must not be written.
func Cached(mem Memory) Memory { return cached{mem, map[Addr][]byte{}} }

type cached struct {
	Memory
	pages map[Addr][]byte
}

func (c cached) Peek(a Addr, n int) []byte {
	const most = 1 << 12
	start := a.PageDown()
	if int(a-start)+n > PageSize {
		return c.Memory.Peek(a, n)
	}
	page, ok := c.pages[start]
	if !ok {
		if len(c.pages) == most {
			clear(c.pages)
		}
		page = c.Memory.Peek(start, PageSize)
		c.pages[start] = page
	}
	return page[min(int(a-start), len(page)):min(int(a-start)+n, len(page))]
}

func (c cached) Architecture() Arch { return ArchOf(c.Memory) }
