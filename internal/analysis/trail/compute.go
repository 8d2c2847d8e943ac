package trail

import (
	"cmp"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// FollowComparison gives the history of what the current instruction, a conditional jump, acts on.
func FollowComparison(s *scene.Scene, o Options) (Trail, error) {
	f := newFollower(s, o)
	c, err := f.throughComparison()
	if err == nil && c.Bank != insn.Nowhere {
		return f.finish(f.follow(c))
	}
	// The comparison only found the mistake, so the blame lies with its inputs.
	for _, step := range f.steps {
		for _, input := range step.Inputs {
			branch := newFollower(s, o)
			branch.steps = input.Trail
			_, _ = branch.finish(nil)
		}
	}
	err = f.settle(err)
	return Trail{Steps: f.steps}, err
}

// FollowAll gives the history of several values that the present computes one from, with a step that says so.
func FollowAll(s *scene.Scene, inputs []insn.Loc, o Options, summary string) (Trail, error) {
	f := newFollower(s, o)
	f.steps = []Step{{Kind: Computed, Summary: summary}}
	err := f.branch(inputs, o.Float)
	return Trail{Steps: f.steps}, err
}

// throughComputation adds a step for arithmetic on a value of any kind, and goes on to its input if there is just one.
func (f *follower) throughComputation(st *insn.State, c insn.Loc, value uint64) (insn.Loc, error) {
	result := "The value " + f.number(value)
	if st.TakesFlags() {
		if err := f.toComparison(); err != nil {
			return insn.Loc{}, err
		}
		return f.throughInputs(insn.Loc{}, result+" is the result of comparing")
	}
	if st.LoadsFixedAddress(f.Program()) {
		return insn.Loc{}, f.origin(Constant, "The value is a fixed address, %s.", f.Describe(insn.Mem(value, 1)))
	}
	return f.throughInputs(c, result+" is computed from")
}

// throughComparison goes to the input of the last comparison. That gets a step only if it has several.
func (f *follower) throughComparison() (insn.Loc, error) {
	if err := f.toComparison(); err != nil {
		return insn.Loc{}, err
	}
	st := f.Inst()
	if inputs, _ := st.Sources(insn.Loc{}); len(inputs) == 1 {
		f.Float = st.FloatSize() > 0
		return f.loaded(inputs[0])
	}
	f.Both++
	return f.throughInputs(insn.Loc{}, "It compared")
}

// toComparison goes back to the instruction that last set the flags.
func (f *follower) toComparison() error {
	const furthest = 32
	for range furthest {
		if ok, err := f.ReverseStep(); !ok || err != nil {
			return cmp.Or[error](err, errBegin)
		}
		if f.Inst().SetsFlags() {
			return nil
		}
	}
	return lostError("it depends on a comparison that reprise cannot find")
}

// throughInputs adds a step that ends by listing the inputs from which the current instruction makes c.
func (f *follower) throughInputs(c insn.Loc, opening string) (insn.Loc, error) {
	st := f.Inst()
	all, known := st.Sources(c)
	if !known || len(all) == 0 {
		return insn.Loc{}, f.origin(Computed, "%s inputs that reprise cannot tell (%s).", opening, cmp.Or(st.String(), "an instruction that it does not know"))
	}
	float := st.FloatSize() > 0 || f.Float && all[0].Bank >= insn.Vector
	var shown []string
	var inputs []insn.Loc
	for _, input := range all {
		shown = append(shown, f.showInput(input, float))
		if input.Bank != insn.Memory || !f.Program().ReadOnly(linux.Addr(input.Start)) {
			inputs = append(inputs, input)
		}
	}
	// The workings of a library function would crowd out the program's own steps.
	if len(inputs) != 1 || f.Backtrace(f.Stack()).Callee() == "" || !f.onLastLine() {
		if err := f.origin(Computed, "%s %s (%s).", opening, scene.List(shown), st.String()); err != nil {
			return insn.Loc{}, err
		}
	}
	switch {
	case len(inputs) == 1:
		f.Float = float
		return f.loaded(inputs[0])
	case len(inputs) > 1 && f.Both > 0:
		return insn.Loc{}, f.branch(inputs, float)
	case len(inputs) > 1:
		f.Note(`A trail ends where a value has several inputs. "reprise why --both" follows them, and --both=N does so N levels deep.`)
	}
	return insn.Loc{}, nil
}

func (f *follower) showInput(c insn.Loc, float bool) string {
	st := f.Inst()
	value, _ := st.Read(c)
	text := f.show(value, c.Size, float)
	if c.Bank == insn.Memory {
		if name := f.Variable(c, source.RegistersOf(&st.Regs)); name != "" {
			return text + " in " + name
		}
	}
	return text
}

// branch gives the last step a trail for each input.
func (f *follower) branch(inputs []insn.Loc, float bool) error {
	step := &f.steps[len(f.steps)-1]
	for _, input := range inputs {
		branch := newFollower(f.Scene, Options{Any: true, Float: float, Both: f.Both - 1, Accessed: f.Accessed})
		branch.size = input.Size
		shown := f.showInput(input, float)
		err := f.LookAround(func() error {
			c, err := branch.loaded(input)
			if err != nil {
				return err
			}
			return branch.follow(c)
		})
		step.Inputs = append(step.Inputs, Input{shown, branch.steps})
		if err != nil {
			return err
		}
	}
	return nil
}
