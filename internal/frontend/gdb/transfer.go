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
	part := window(data, offset, n)
	if len(part) > 0 && offset+uint64(len(part)) < uint64(len(data)) {
		return "m" + escape(part)
	}
	return "l" + escape(part)
}

func window(data []byte, offset, n uint64) []byte {
	data = data[min(offset, uint64(len(data))):]
	return data[:min(n, uint64(len(data)))]
}
