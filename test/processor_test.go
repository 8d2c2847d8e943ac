package test

import (
	"testing"

	"golang.org/x/sys/cpu"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestLazyBindingKeepsVectorArguments(t *testing.T) {
	for _, c := range []struct {
		feature, width string
		present        bool
		modes          []string
	}{
		{"avx2", "32", cpu.X86.HasAVX2, []string{"--checksum", "--portable"}},
		{"avx512f", "64", cpu.X86.HasAVX512F, []string{"--checksum"}},
	} {
		t.Run(c.feature, func(t *testing.T) {
			if !c.present {
				t.Skip("this processor lacks " + c.feature)
			}
			t.Parallel()
			box := testkit.New(t)
			compile := []string{box.Copy("testdata/programs/lanes.c"), "-m" + c.feature, "-DWIDTH=" + c.width}
			box.Must("gcc", append(compile, "-DLIBRARY", "-shared", "-fPIC", "-o", "lanes.so")...)
			box.Must("gcc", append(compile, "-Wl,-z,lazy", "./lanes.so", "-o", "lanes")...)
			for _, mode := range c.modes {
				roundTrip(t, box, `^42 \d+\n$`, mode, "./lanes")
			}
		})
	}
}

// A portable recording emulates fnstenv on any processor.
func TestEmulatedX87Environment(t *testing.T) {
	t.Parallel()
	roundTrip(t, testkit.New(t), passed, "--portable", compileCases(t, "processor"), "x87_environment")
}

func TestProgramWantsThePlaceOfSaveAreas(t *testing.T) {
	t.Parallel()
	roundTrip(t, testkit.New(t), passed, testkit.Compile(t, "testdata/programs/annex.c"), "crowd_and_a_fixed_mapping")
}

func TestKilledProcessLeavesSharedMemorySparse(t *testing.T) {
	t.Parallel()
	program := testkit.Compile(t, "testdata/programs/sparse.c")
	roundTrip(t, testkit.New(t), passed, "--snapshots=off", program, "killed_with_sparse_shared_memory")
}
