// Package view writes a recording as one HTML page that uses no network, or
// serves that page with a replay behind it.
//
// Nothing from the trace is ever markup: it all travels in one block of base64,
// or as JSON, and the script shows it only as text nodes and on canvases.
package view

import (
	"bufio"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/reprise-dev/reprise/internal/analysis/lanes"
	"github.com/reprise-dev/reprise/internal/trace"
)

//go:embed page/*.html page/*.css page/*.js
var assets embed.FS

// scripts are joined in this order, and share one scope.
var (
	scripts     = []string{"data", "dom", "state", "paint", "ruler", "chart", "list", "explanation"}
	liveScripts = []string{"live", "visits", "inspector"}
)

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
func (p *Page) Write(w io.Writer) error { return p.write(w, false) }

func (p *Page) write(w io.Writer, served bool) error {
	style, script, names, panes, connect := asset("style.css"), `"use strict";`, scripts, "", ""
	if served {
		style, names, panes, connect = style+asset("live.css"), slices.Concat(scripts, liveScripts), asset("live.html"), " connect-src 'self';"
	}
	for _, name := range slices.Concat(names, []string{"main"}) {
		script += "\n" + asset(name+".js")
	}
	policy := fmt.Sprintf("default-src 'none'; img-src data:;%s style-src '%s'; script-src '%s'", connect, digest(style), digest(script))
	html := strings.NewReplacer("{{policy}}", policy, "{{style}}", style, "{{script}}", script, "{{live}}", panes).Replace(asset("index.html"))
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
