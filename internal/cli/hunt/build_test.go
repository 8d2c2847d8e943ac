package hunt

import (
	"strings"
	"testing"
)

func TestBuildArguments(t *testing.T) {
	t.Setenv("GOFLAGS", "-ldflags=-extld=cc")
	const goRunner, cargoRunner = `-count=1|-exec|"a b" "c"`, `--config|target."cfg(all())".runner=["a b","c"]`
	for command, want := range map[string]string{
		"go test ./...":                     "test|" + goRunner + "|-ldflags=-s=false -w=false -extld=cc|./...",
		"/bin/go test -C sub -ldflags -X=y": "test|-C|sub|" + goRunner + "|-ldflags|-X=y -s=false -w=false",
		"go test -ldflags=-s -args -c":      "test|" + goRunner + "|-ldflags=-s -s=false -w=false|-args|-c",
		"cargo +nightly test -- --lib":      "+nightly|test|" + cargoRunner + "|--tests|--|--lib",
		"cargo test --test slow":            "test|" + cargoRunner + "|--test|slow",
		"go test -exec=mine":                "", "cargo test --doc": "", "go vet": "", "go": "", "make test": "",
	} {
		if got := strings.Join(buildArguments(strings.Fields(command), []string{"a b", "c"}), "|"); got != want {
			t.Errorf("%s:\n got %s\nwant %s", command, got, want)
		}
	}
}
