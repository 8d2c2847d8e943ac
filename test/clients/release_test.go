package clients_test

import (
	"archive/zip"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestPackagesWork(t *testing.T) {
	b := newBox(t)
	testkit.Need(t, "dpkg-deb")
	testkit.Need(t, "zip")
	build, err := filepath.Abs("../../packaging/build")
	check(t, err)
	expectStatus(t, b.develop(build, "1.2.3-rc.1", "dist"), 0)
	b.Must("sh", "-c", "cd dist && sha256sum -c SHA256SUMS")
	expect(t, b.Must("dpkg-deb", "-f", "dist/reprise_1.2.3-rc.1_amd64.deb", "Version").Stdout, "1.2.3~rc.1\n")
	b.Must("dpkg-deb", "-x", "dist/reprise_1.2.3-rc.1_amd64.deb", "deb")
	b.Must("tar", "-xf", "dist/reprise-1.2.3-rc.1-linux-amd64.tar.gz")
	vsix, err := zip.OpenReader(filepath.Join(b.Dir, "dist/reprise-1.2.3-rc.1.vsix"))
	check(t, err)
	for name, want := range map[string]string{"extension/package.json": `"version": "1.2.3"`, "extension/extension.js": "activate",
		"extension.vsixmanifest": `Version="1.2.3"`, "[Content_Types].xml": ".vsixmanifest"} {
		content, err := fs.ReadFile(vsix, name)
		check(t, err)
		expect(t, string(content), want)
	}
	check(t, vsix.Close())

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
