// Package mappings records changes to address spaces: which memory is mapped, what
// mapped files held, and what happens to memory that several processes can change.
//
// Shared memory, and a file that can change under its mappings, becomes an object in the trace.
// A view is one mapping of such a file.
package mappings

import (
	"maps"
	"time"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/processor"
	"github.com/reprise-dev/reprise/internal/record/sites"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Tracker follows the mappings of every space.
type Tracker struct {
	// BeforePoke is called when t's call is about to write to the memory of s, which stands still.
	BeforePoke func(t *proc.Task, s *proc.Space) error

	table     *proc.Table
	out       *trace.Writer
	journal   *journal.Journal
	sites     *sites.Patcher
	processor *processor.Model
	warn      func(format string, args ...any)

	roles      proc.Roles
	spaces     map[*proc.Space]*layout
	files      map[tracee.Inode]*mappedFile
	copies     copies
	identities identities
	watched    watchList
	lastObject trace.ObjectID
	// stale holds the stamps that files had when they were mapped for writing. On tmpfs,
	// stores leave a file's times alone, so a copy with such a stamp may be out of date.
	stale map[agent.Stamp]bool
	// sharersChecked says when other processes were last searched for each file.
	sharersChecked map[string]time.Duration
}

// layout is what we know of one space. A fork inherits it.
type layout struct {
	brk         linux.Addr
	growth      growth
	sharing     bool // it may map an object
	wipesOnFork bool
	dropsOnFork bool
	locks       bool // it may have locked memory
	exposure    Exposure
	// bounds gives a range that holds all of each file's mappings, unless an mremap is in progress.
	bounds    map[*mappedFile]linux.Range
	remapping bool
}

// New returns a tracker that knows no space yet.
func New(table *proc.Table, out *trace.Writer, j *journal.Journal, patcher *sites.Patcher, model *processor.Model, warn func(string, ...any)) *Tracker {
	k := &Tracker{table: table, out: out, journal: j, sites: patcher, processor: model, warn: warn, identities: newIdentities(),
		spaces: map[*proc.Space]*layout{}, files: map[tracee.Inode]*mappedFile{}, stale: map[agent.Stamp]bool{}}
	k.Watch(agent.MemoryFiles)
	k.roles = proc.Roles{
		linux.RoleMmap:       k.prepareMmap,
		linux.RoleMunmap:     k.prepareMunmap,
		linux.RoleMprotect:   k.prepareMprotect,
		linux.RoleMremap:     k.prepareMremap,
		linux.RoleMadvise:    k.prepareMadvise,
		linux.RoleForkAdvice: k.prepareForkAdvice,
		linux.RolePopulate:   k.preparePopulate,
		linux.RoleBrk:        k.prepareBrk,
		linux.RoleStackLimit: k.prepareStackLimit,
		linux.RoleShmget:     prepareShmget,
		linux.RoleShmat:      k.prepareShmat,
		linux.RoleShmdt:      k.prepareShmdt,
		linux.RolePoke:       k.preparePoke,
	}
	return k
}

// Roles handles the calls that change mappings, or another process's memory.
func (k *Tracker) Roles() proc.Roles { return k.roles }

// Exposure returns that of a space.
func (k *Tracker) Exposure(s *proc.Space) *Exposure { return &k.spaces[s].exposure }

// Fork starts to follow s, the fork of parent in which child lives. If they share memory, it merges their domains.
func (k *Tracker) Fork(s, parent *proc.Space, child tracee.Tid) {
	l := *k.spaces[parent]
	k.spaces[s] = &l
	l.bounds, l.growth = maps.Clone(l.bounds), l.growth.clone()
	for f := range l.bounds {
		f.spaces = append(f.spaces, s)
	}
	if l.sharing {
		maps, _ := child.Mappings()
		l.sharing = k.showsSharing(maps)
	}
	if l.sharing {
		s.Shares = []trace.SpaceID{parent.ID}
		_ = parent.Domain.Merge(s.Domain) // a death shows up as a stop
	}
	// A file may have been mapped elsewhere while the fork was under way.
	_ = s.Agent.WatchAll(&k.watched.now)
}

// Forget drops a space that has ended.
func (k *Tracker) Forget(s *proc.Space) {
	l := k.spaces[s]
	if l == nil { // its exec failed halfway
		return
	}
	delete(k.spaces, s)
	for f := range l.bounds {
		f.spaces = proc.Without(f.spaces, s)
		if len(f.spaces) == 0 {
			delete(k.files, f.inode)
		}
	}
}

// ForgetCopies has each file that is mapped again come to the trace's writer again, which may have dropped it.
func (k *Tracker) ForgetCopies() error {
	k.copies = copies{}
	for s := range k.table.Spaces {
		if err := s.Agent.KnowAll(&k.copies.known); !proc.Tolerable(err) {
			return err
		}
	}
	return nil
}
