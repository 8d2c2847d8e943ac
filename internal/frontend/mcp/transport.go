package mcp

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// longestMessage bounds a line of input.
const longestMessage = 4 << 20

// lineWriter lets the SDK and the screen both write whole lines.
type lineWriter struct {
	mu sync.Mutex
	to io.Writer
}

func (o *lineWriter) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.to.Write(line)
}

func (*lineWriter) Close() error { return nil }

// screened is the stdio transport, except that it answers malformed lines. The SDK would end the session at the first.
func screened(in io.Reader, to io.Writer, hangUp func()) mcp.Transport {
	out := &lineWriter{to: to}
	sound, sink := io.Pipe()
	go func() {
		defer hangUp()
		defer sink.Close() //nolint:errcheck // It cannot fail.
		lines := bufio.NewReaderSize(in, longestMessage)
		for err := error(nil); err == nil; {
			var line []byte
			if line, err = lines.ReadSlice('\n'); errors.Is(err, bufio.ErrBufferFull) {
				for errors.Is(err, bufio.ErrBufferFull) {
					_, err = lines.ReadSlice('\n')
				}
				refuse(out, nil, jsonrpc.CodeInvalidRequest, "the message is longer than 4 MB")
			} else if line = bytes.TrimSpace(line); len(line) > 0 && isSound(out, line) {
				_, _ = sink.Write(append(bytes.Clone(line), '\n')) // It fails only once the session has ended.
			}
		}
	}()
	return &mcp.IOTransport{Reader: sound, Writer: out}
}

func isSound(out io.Writer, line []byte) bool {
	if !json.Valid(line) {
		refuse(out, nil, jsonrpc.CodeParseError, "the line is not JSON; send one message on each line")
		return false
	}
	_, err := jsonrpc.DecodeMessage(line)
	if err != nil {
		var message struct{ ID any }
		_ = json.Unmarshal(line, &message) // Without an id, the answer has none.
		refuse(out, message.ID, jsonrpc.CodeInvalidRequest, "the line is not one JSON-RPC 2.0 message: "+err.Error())
	}
	return err == nil
}

func refuse(out io.Writer, id any, code int64, why string) {
	if _, err := jsonrpc.MakeID(id); err != nil {
		id = nil
	}
	// If the client has gone, its input ends too.
	_ = json.NewEncoder(out).Encode(map[string]any{"jsonrpc": "2.0", "id": id, "error": jsonrpc.Error{Code: code, Message: why}})
}
