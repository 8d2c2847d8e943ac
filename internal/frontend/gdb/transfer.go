package gdb

// transfer handles qXfer.
func (s *session) transfer(f *fields) string {
	object, operation, annex := f.text(":"), f.text(":"), f.text(":")
	if object == "siginfo" && operation == "write" { // the end of a call
		s.mayWrite = false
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
	switch space := s.view().Space(); object {
	case "features":
		if data = []byte(s.description[annex]); len(data) == 0 {
			return replyRefused
		}
	case "auxv":
		data = space.Auxv
	case "exec-file":
		data = []byte(s.Files.Executable(space.Space))
	case "libraries-svr4":
		data = s.libraryList()
	case "siginfo":
		data, s.mayWrite = s.siginfo[:], true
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
