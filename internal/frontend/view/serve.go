package view

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/reprise-dev/reprise/internal/analysis/debugger"
	"github.com/reprise-dev/reprise/internal/safetext"
)

// Serve answers browsers on a loopback listener until ctx ends. Every replayed process has ended by then.
// announce gets the page's address, whose first folder is a secret that every request must have.
func (p *Page) Serve(ctx context.Context, listener net.Listener, memoryCap uint64, announce func(address string)) error {
	var html bytes.Buffer
	if err := p.write(&html, true); err != nil {
		return err
	}
	l := &live{Page: p, threads: p.threads(), pool: &debugger.Pool{MemoryCap: memoryCap}}
	defer l.pool.Close()
	routes := http.NewServeMux()
	routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write(html.Bytes()) // The browser has gone.
	})
	routes.Handle("POST /state", answer(l.state))
	routes.Handle("POST /variables", answer(l.variables))
	routes.Handle("POST /source", answer(l.source))
	routes.Handle("POST /visits", answer(l.visits))
	routes.Handle("POST /origin", answer(l.origin))

	token := rand.Text()
	server := &http.Server{Handler: guard(token, routes), ReadHeaderTimeout: 10 * time.Second, ErrorLog: log.New(io.Discard, "", 0),
		BaseContext: func(net.Listener) context.Context { return ctx }}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // Serve reports what matters.
	announce(fmt.Sprintf("http://%s/%s/", listener.Addr(), token))
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// guard admits only those who know the token. It also refuses other sites, even if their names have come to
// stand for a loopback address. Any port will do in Host, since ssh -L may forward from another.
func guard(token string, next http.Handler) http.Handler {
	next = http.StripPrefix("/"+token, next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Cache-Control": "no-store", "Referrer-Policy": "same-origin", "X-Content-Type-Options": "nosniff",
			"Content-Security-Policy": "frame-ancestors 'none'", "Cross-Origin-Resource-Policy": "same-origin",
		} {
			w.Header().Set(name, value)
		}
		host := (&url.URL{Host: r.Host}).Hostname() // A browser leaves port 80 out.
		given, _, inFolder := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		switch origin := r.Header.Get("Origin"); {
		case host != "localhost" && !net.ParseIP(host).IsLoopback():
			http.Error(w, "this server answers only under a loopback address", http.StatusForbidden)
		case origin != "" && origin != "http://"+r.Host:
			http.Error(w, "this server answers only its own page", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(given), []byte(token)) != 1 || !inFolder:
			http.Error(w, "open the whole address that reprise printed; it is new at each start", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// answer serves a function with JSON. A failure is a result too, since the page shows it in place.
func answer[In, Out any](run func(context.Context, In) (Out, error)) http.Handler {
	const longestRequest = 64 << 10
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var in In
		// Only once the body has been read to its end does the server notice that a browser has given up.
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, longestRequest))
		if err == nil {
			err = json.Unmarshal(body, &in)
		}
		if err != nil {
			http.Error(w, safetext.Text("the request is malformed: "+err.Error()), http.StatusBadRequest)
			return
		}
		var result any
		if result, err = run(r.Context(), in); err != nil {
			result = map[string]text{"error": text(err.Error())}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result) // The browser has gone.
	})
}
