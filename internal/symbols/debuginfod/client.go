// Package debuginfod fetches debug files and sources from the servers in DEBUGINFOD_URLS.
// It keeps them where elfutils does, and so shares them with GDB.
package debuginfod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These are the defaults of elfutils: how long a server may stay silent, and how long its lack of a file is remembered.
const (
	defaultPatience = 90 * time.Second
	missLasts       = 10 * time.Minute
)

var errNotFound = errors.New("the server does not have it")

// Client asks no server unless the environment names one.
type Client struct {
	// Notify receives remarks on downloads and failures. Context, if set, can cut a download short.
	Notify  func(message string)
	Context func() context.Context

	failed []string // Each of these servers has cost one wait already.
}

// DebugFile returns the path of the debug file with a build ID, or "". Its name is for remarks, and valid checks a copy.
func (c *Client) DebugFile(id, name string, valid func(path string) bool) string {
	return c.fetch(id, "debuginfo", "debuginfo", "the debug information of "+name, valid)
}

// Source returns the path of a copy of a source file, or "".
func (c *Client) Source(id, name string) string {
	if !filepath.IsAbs(name) {
		return ""
	}
	escaped := (&url.URL{Path: name}).EscapedPath()
	return c.fetch(id, "source"+escaped, "source"+strings.ReplaceAll(name, "/", "#"), name, func(string) bool { return true })
}

func (c *Client) notify(format string, args ...any) {
	if c.Notify != nil {
		c.Notify(fmt.Sprintf(format, args...))
	}
}

func (c *Client) fetch(id, request, file, what string, valid func(path string) bool) string {
	servers := slices.DeleteFunc(strings.Fields(os.Getenv("DEBUGINFOD_URLS")), func(s string) bool { return strings.HasPrefix(s, "ima:") })
	if len(servers) == 0 || id == "" {
		return ""
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	path := filepath.Join(cmp.Or(os.Getenv("DEBUGINFOD_CACHE_PATH"), filepath.Join(cache, "debuginfod_client")), id, file)
	// An empty file says that no server had it.
	if info, err := os.Stat(path); err == nil && info.Size() > 0 && valid(path) {
		return path
	} else if err == nil && info.Size() == 0 && time.Since(info.ModTime()) < missLasts {
		return ""
	}
	ctx, misses := context.Background(), 0
	if c.Context != nil {
		ctx = c.Context()
	}
	for _, server := range servers {
		if slices.Contains(c.failed, server) {
			continue
		}
		switch err := c.download(ctx, strings.TrimSuffix(server, "/")+"/buildid/"+id+"/"+request, path, what, valid); {
		case err == nil:
			return path
		case ctx.Err() != nil:
			return ""
		case errors.Is(err, errNotFound):
			misses++
		default:
			c.failed = append(c.failed, server)
			c.notify("cannot get %s from debuginfod: %v; check DEBUGINFOD_URLS, or unset it", what, err)
		}
	}
	if misses == len(servers) && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		_ = os.WriteFile(path, nil, 0o600) // Without it, the servers are only asked again.
	}
	return ""
}

// lively is a reader that puts off a deadline whenever data comes.
type lively struct {
	io.Reader
	deadline *time.Timer
	patience time.Duration
}

func (l lively) Read(buf []byte) (int, error) {
	l.deadline.Reset(l.patience)
	return l.Reader.Read(buf)
}

func (c *Client) download(ctx context.Context, address, path, what string, valid func(path string) bool) error {
	patience := defaultPatience
	if seconds, err := strconv.Atoi(os.Getenv("DEBUGINFOD_TIMEOUT")); err == nil && seconds > 0 {
		patience = time.Duration(seconds) * time.Second
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(patience, func() { cancel(fmt.Errorf("no answer for %v", patience)) })
	defer deadline.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close() //nolint:errcheck // read-only
	if response.StatusCode == http.StatusNotFound {
		return errNotFound
	} else if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered with status %d", request.URL.Host, response.StatusCode)
	}
	c.notify("downloading %s from %s", what, request.URL.Host)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	partial, err := os.CreateTemp(filepath.Dir(path), "partial")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name()) //nolint:errcheck // gone, if all went well
	_, err = io.Copy(partial, lively{response.Body, deadline, patience})
	if err := cmp.Or(err, partial.Close()); err != nil {
		return err
	}
	if !valid(partial.Name()) {
		return fmt.Errorf("%s sent a file with another build ID", request.URL.Host)
	}
	return os.Rename(partial.Name(), path)
}
