package gdb

// transfer handles qXfer.
func (c *connection) transfer(f *fields) string {
	object, operation, annex := f.text(":"), f.text(":"), f.text(":")
	if object == "siginfo" && operation == "write" { // GDB restores siginfo when a function call ends.
		c.mayWrite = false
		return replyOK
	}
	if operation != "read" {
		return replyUnknown
	}
	offset, n := f.number(","), f.number("")
	if f.bad {
		return replyMalformed
	}
	var data []byte
	switch space := c.view().Space(); object {
	case "features":
		data = []byte(c.description[annex])
		if len(data) == 0 {
			return replyRefused
		}
	case "auxv":
		data = space.Auxv
	case "exec-file":
		data = []byte(c.Files.Executable(space.Space))
	case "libraries-svr4":
		data = loader{c.Space()}.libraryList(c.Files, c.Mappings())
	case "siginfo":
		data, c.mayWrite = c.siginfo[:], true
	default:
		return replyUnknown
	}
	data = data[min(offset, uint64(len(data))):]
	if 0 < n && n < uint64(len(data)) {
		return "m" + escape(data[:n])
	}
	return "l" + escape(data[:min(n, uint64(len(data)))])
}
