// Package view writes a recording as one HTML page that uses no network.
//
// Nothing from the trace is ever markup: it all travels in one block of base64,
// and the script shows it only as text nodes and on canvases.
package view

import (
	"bufio"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/reprise-dev/reprise/internal/analysis/lanes"
	"github.com/reprise-dev/reprise/internal/trace"
)

//go:embed page/*.html page/*.css page/*.js
var assets embed.FS

// scripts are joined in this order, and share one scope.
var scripts = []string{"data", "dom", "state", "paint", "ruler", "chart", "list", "explanation", "main"}

// Page is what a page shows.
type Page struct {
	Trace *trace.Trace
	// Command is the shell command that opens a debugger: what precedes a position, and what follows it.
	Command     [2]string
	Chart       *lanes.Chart
	Output      Output
	Explanation *Explanation
	// Notes say what is missing, and why.
	Notes []string
}

// Write writes the page.
func (p *Page) Write(w io.Writer) error {
	style, script := asset("style.css"), `"use strict";`
	for _, name := range scripts {
		script += "\n" + asset(name+".js")
	}
	policy := fmt.Sprintf("default-src 'none'; img-src data:; style-src '%s'; script-src '%s'", digest(style), digest(script))
	html := strings.NewReplacer("{{policy}}", policy, "{{style}}", style, "{{script}}", script).Replace(asset("index.html"))
	before, after, _ := strings.Cut(html, "{{data}}")

	out := bufio.NewWriterSize(w, 64<<10)
	fmt.Fprint(out, before)
	text := base64.NewEncoder(base64.StdEncoding, out)
	packed := gzip.NewWriter(text)
	if err := p.encode(packed); err != nil {
		return err
	}
	if err := errors.Join(packed.Close(), text.Close()); err != nil {
		return err
	}
	fmt.Fprint(out, after)
	return out.Flush()
}

func asset(name string) string {
	content, err := assets.ReadFile("page/" + name)
	if err != nil {
		panic(err) // the name is a constant
	}
	return string(content)
}

// digest names inline code in a Content Security Policy.
func digest(code string) string {
	sum := sha256.Sum256([]byte(code))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}
