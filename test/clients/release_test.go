package clients_test

import (
	"path/filepath"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestPackagesWork(t *testing.T) {
	b := newBox(t)
	testkit.Need(t, "dpkg-deb")
	build, err := filepath.Abs("../../packaging/build")
	check(t, err)
	expectStatus(t, b.develop(build, "1.2.3-rc.1", "dist"), 0)
	b.Must("sh", "-c", "cd dist && sha256sum -c SHA256SUMS")
	expect(t, b.Must("dpkg-deb", "-f", "dist/reprise_1.2.3-rc.1_amd64.deb", "Version").Stdout, "1.2.3~rc.1\n")
	b.Must("dpkg-deb", "-x", "dist/reprise_1.2.3-rc.1_amd64.deb", "deb")
	b.Must("tar", "-xf", "dist/reprise-1.2.3-rc.1-linux-amd64.tar.gz")

	for _, prefix := range []string{"deb/usr", "reprise-1.2.3-rc.1-linux-amd64"} {
		reprise, rr := prefix+"/bin/reprise", prefix+"/lib/reprise/bin/rr"
		expect(t, b.Must(reprise, "--version").Stdout, "reprise version v1.2.3-rc.1\n")
		recorded := b.Must(reprise, "record", "od", "-N8", "/dev/urandom").Stdout
		if replayed := b.Must(rr, "replay", "-a").Stdout; replayed != recorded || recorded == "" {
			t.Errorf("%s recorded %q and replayed %q", prefix, recorded, replayed)
		}
		b.Must("bash", "-n", prefix+"/share/bash-completion/completions/reprise")
		b.Must("gzip", "-t", prefix+"/share/man/man1/reprise.1.gz")
	}
}

func TestManualRendersCleanly(t *testing.T) {
	b := newBox(t)
	r := b.Must("groff", "-man", "-ww", "-Tascii", "-P-cbu", b.Write("reprise.1", b.Must("reprise", "manual").Stdout))
	if r.Stderr != "" {
		t.Error(r.Stderr)
	}
	expect(t, r.Stdout, "reprise record [flags] PROGRAM", "-v, --env NAME=VALUE", "reprise replay", "EXIT STATUS")
}

func TestShellsCompleteTraces(t *testing.T) {
	b := newBox(t)
	b.Must("reprise", "record", "true")
	expect(t, b.Must("reprise", "__complete", "replay", "tr").Stdout, "true-0\n")
	expect(t, b.Must("reprise", "__complete", "record", "--pr").Stdout, "--print-trace-dir")
}
