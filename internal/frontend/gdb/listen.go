package gdb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// Serve lets one debugger in, or with keep one after another, until ctx ends. The last connection
// stays open until then, so that the caller can clean up first: Delve kills us once it closes.
func (srv *Server) Serve(ctx context.Context, l net.Listener, keep bool, refused func(error)) error {
	context.AfterFunc(ctx, func() { _ = l.Close() })
	for {
		conn, err := accept(l, refused)
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot wait for a debugger: %w", err)
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		if err := srv.converse(ctx, conn); err != nil {
			_ = conn.Close()
			return err
		}
		if !keep {
			return nil
		}
		_ = conn.Close()
	}
}

// accept waits for a debugger. A trace holds all that the program saw, so on
// loopback it turns away other users' connections, and tells refused why.
func accept(l net.Listener, refused func(error)) (net.Conn, error) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return nil, err
		}
		ours, theirs := conn.LocalAddr().(*net.TCPAddr).AddrPort(), conn.RemoteAddr().(*net.TCPAddr).AddrPort()
		if !ours.Addr().IsLoopback() {
			return conn, nil
		}
		uid, err := socketOwner(theirs, ours)
		if err == nil && uid == os.Geteuid() {
			return conn, nil
		}
		if err == nil {
			err = fmt.Errorf("it belongs to user %d; run the debugger as user %d", uid, os.Geteuid())
		}
		refused(fmt.Errorf("refused a connection: %w", err))
		_ = conn.Close()
	}
}

func socketOwner(local, remote netip.AddrPort) (int, error) {
	// Columns of /proc/net/tcp; see proc_net(5).
	const localColumn, remoteColumn, uidColumn, inodeColumn = 1, 2, 7, 9
	for _, table := range []string{"tcp", "tcp6"} {
		text, _ := os.ReadFile("/proc/net/" + table) // tcp6 may be absent
		from, to := procAddress(local, table), procAddress(remote, table)
		for line := range strings.Lines(string(text)) {
			// A closed socket has no inode, and shows as root's.
			if f := strings.Fields(line); len(f) > inodeColumn && f[localColumn] == from && f[remoteColumn] == to && f[inodeColumn] != "0" {
				return strconv.Atoi(f[uidColumn])
			}
		}
	}
	return 0, errors.New("/proc/net/tcp does not say whose it is")
}

func procAddress(a netip.AddrPort, table string) (text string) {
	wide := a.Addr().As16()
	ip := wide[:]
	if table == "tcp" {
		ip = a.Addr().Unmap().AsSlice()
	}
	for ; len(ip) > 0; ip = ip[4:] {
		text += fmt.Sprintf("%08X", le.Uint32(ip))
	}
	return fmt.Sprintf("%s:%04X", text, a.Port())
}
