package trace

import (
	"encoding/hex"
	"io"
	"path/filepath"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// PagesID names a file of pages by its contents, so that snapshots share what has not changed.
type PagesID string

const (
	pagesPrefix = "pages-"
	// MostPages is how many pages one file holds.
	MostPages   = 512
	maxPagesLen = MostPages * (linux.PageSize + 8)
)

// Pages is a set of pages, in rising order of address.
type Pages struct {
	Addrs []linux.Addr
	Data  []byte
}

// encode appends the addresses to the data, whose spare capacity it may use.
func (p *Pages) encode() []byte {
	raw := p.Data
	for _, a := range p.Addrs {
		raw = le.AppendUint64(raw, uint64(a))
	}
	return raw
}

func pagesIDOf(raw []byte) PagesID {
	sum := xxh3.Hash128(raw).Bytes()
	return PagesID(hex.EncodeToString(sum[:]))
}

func (id PagesID) fileName() string { return pagesPrefix + string(id) }

var pagesDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2*maxPagesLen))
})

// Pages reads and checks a file of pages.
func (t *Trace) Pages(id PagesID) (Pages, error) {
	if !FileID(id).Valid() {
		return Pages{}, Damaged(t.Dir, "it names a file %.40q", string(id))
	}
	f, key, err := blob.OpenRegular(filepath.Join(t.Dir, id.fileName()))
	if err != nil && Recording(t.Dir) {
		return Pages{}, &Error{t.Dir, "its recorder has dropped a snapshot that was in use", `run "reprise save", or try again`}
	} else if err != nil {
		return Pages{}, Damaged(t.Dir, "its file %s cannot be opened", id.fileName())
	}
	defer f.Close() //nolint:errcheck // read-only
	decoder, err := pagesDecoder()
	if err != nil {
		return Pages{}, err
	}
	stored, raw := make([]byte, min(key.Size, 2*maxPagesLen)), []byte(nil)
	if _, err = io.ReadFull(f, stored); err == nil {
		raw, err = decoder.DecodeAll(stored, nil)
	}
	if err != nil || pagesIDOf(raw) != id || len(raw)%(linux.PageSize+8) != 0 {
		return Pages{}, Damaged(t.Dir, "its file %s changed after recording", id.fileName())
	}
	n := len(raw) / (linux.PageSize + 8)
	p := Pages{Addrs: make([]linux.Addr, n), Data: raw[:n*linux.PageSize]}
	for i := range p.Addrs {
		p.Addrs[i] = linux.Addr(le.Uint64(raw[len(p.Data)+8*i:]))
	}
	return p, nil
}

// Runs calls visit for each stretch of pages with no gap, until it fails.
func (p *Pages) Runs(visit func(at linux.Addr, data []byte) error) error {
	for start, end := 0, 1; start < len(p.Addrs); end++ {
		if end == len(p.Addrs) || p.Addrs[end] != p.Addrs[end-1]+linux.PageSize {
			if err := visit(p.Addrs[start], p.Data[start*linux.PageSize:end*linux.PageSize]); err != nil {
				return err
			}
			start = end
		}
	}
	return nil
}
