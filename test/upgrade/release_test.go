package upgrade

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay/belay/test/upgrade/program"
)

const (
	module = "github.com/belay/belay"
	// releaseDir is where the go command is told that a release's files are.
	releaseDir = "test/upgrade/release"
	// relinked is set in the environment of the build that links a release.
	relinked = "BELAY_UPGRADE_RELINKED"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTodaysCodeCarriesOnFromEachRelease(t *testing.T) {
	if os.Getenv(relinked) != "" {
		require.Equal(t, module+"/"+releaseDir, program.Linked())
		t.Run("cycle", testCycle)
		t.Run("create", testCreate)
		t.Run("drain", testDrain)
		return
	}
	if testing.Short() {
		t.Skip("it compiles a release")
	}
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	releases, err := os.ReadFile(filepath.Join(root, "api/releases"))
	require.NoError(t, err)
	for commit := range strings.FieldsSeq(string(releases)) {
		t.Run(commit[:7], func(t *testing.T) {
			test := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay(t, root, commit), "-vet=off", "-count=1", "-v", ".")
			test.Env = append(os.Environ(), relinked+"=1")
			out, err := test.CombinedOutput()
			t.Logf("%s", out)
			require.NoError(t, err)
		})
	}
}

// overlay returns a file for the go command's -overlay flag. It adds a commit's
// packages to the module under releaseDir, and has package program import those.
func overlay(t *testing.T, root, commit string) string {
	archive, err := exec.CommandContext(t.Context(), "git", "-C", root, "archive", commit).Output()
	if err != nil {
		t.Skipf("git does not have the release, as in a shallow clone: %v", err) // api/check fails then
	}
	dir, replace := t.TempDir(), map[string]string{}
	add := func(path string, content []byte) {
		file := filepath.Join(dir, strconv.Itoa(len(replace)))
		content = bytes.ReplaceAll(content, []byte(`"`+module), []byte(`"`+module+"/"+releaseDir))
		require.NoError(t, os.WriteFile(file, content, 0o600))
		replace[filepath.Join(root, path)] = file
	}

	for files := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		if strings.HasSuffix(header.Name, ".go") {
			content, err := io.ReadAll(files)
			require.NoError(t, err)
			add(filepath.Join(releaseDir, header.Name), content)
		}
	}
	source, err := os.ReadFile("program/program.go")
	require.NoError(t, err)
	add("test/upgrade/program/program.go", source)

	index, err := json.Marshal(struct{ Replace map[string]string }{replace})
	require.NoError(t, err)
	file := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(file, index, 0o600))
	return file
}
