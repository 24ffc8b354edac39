package main

import (
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/examples/internal/cli"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const create = "create -cluster prod -name gpu -role arn:aws:iam::123456789012:role/node -subnets subnet-1"

// screen can be read while an abandoned rollback still writes to it.
type screen struct {
	sync.Mutex
	text strings.Builder
}

func (s *screen) Write(p []byte) (int, error) {
	s.Lock()
	defer s.Unlock()
	return s.text.Write(p)
}

func provisionOn(t *testing.T, cloud *belaytest.Cloud, command string, interruptAt ...time.Duration) (int, string) {
	req, err := parse(strings.Fields(command), io.Discard)
	require.NoError(t, err)
	interrupts := make(chan os.Signal, len(interruptAt))
	for _, d := range interruptAt {
		time.AfterFunc(d, func() { interrupts <- os.Interrupt })
	}
	var out screen
	code := run(t.Context(), eks.NewFromConfig(cloud.Config()), req, interrupts, &out)
	out.Lock()
	defer out.Unlock()
	return code, out.text.String()
}

func TestCreatesShowsProgressAndDeletes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict)
		code, out := provisionOn(t, cloud, create+" -size 3")
		require.Equal(t, cli.ExitOK, code, out)
		require.Contains(t, out, "status CREATING")
		require.Len(t, cloud.Instances(), 3)

		code, out = provisionOn(t, cloud, create)
		require.Equal(t, cli.ExitFailed, code)
		require.Contains(t, out, "already exists")

		code, out = provisionOn(t, cloud, "-cluster prod Delete -name gpu")
		require.Equal(t, cli.ExitOK, code, out)
		require.Empty(t, cloud.Nodegroups())
	})
}

func TestInterruptRollsBackAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict)
		code, out := provisionOn(t, cloud, create, time.Minute)
		require.Equal(t, cli.ExitFailed, code)
		require.Regexp(t, `(?s)Interrupted: rolling back.*Undone: node group prod/gpu`, out)
		require.Empty(t, cloud.Nodegroups())
	})
}

func TestSecondInterruptExitsAndNamesWhatIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict)
		code, out := provisionOn(t, cloud, create, time.Minute, 70*time.Second)
		require.Equal(t, cli.ExitLeft, code)
		require.Contains(t, out, "Node group prod/gpu may be left")
		require.Len(t, cloud.Nodegroups(), 1)
		time.Sleep(time.Hour) // a real process would have exited
	})
}

func TestLeftoverHasItsOwnExitCode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		code, out := provisionOn(t, belaytest.New(belaytest.Strict), create+" -keep-on-failure -timeout 1m")
		require.Equal(t, cli.ExitLeft, code)
		require.Contains(t, out, "aws eks delete-nodegroup --cluster-name prod --nodegroup-name gpu")
	})
}

func TestFlags(t *testing.T) {
	req, err := parse(append(strings.Fields(create), "-subnets", " Subnet-2, subnet-3,\r\n"), io.Discard)
	require.NoError(t, err)
	require.Equal(t, []string{"subnet-1", "subnet-2", "subnet-3"}, req.input.Subnets)

	for command, says := range map[string]string{
		"":                               "create or delete",
		"remove":                         `not "remove"`,
		"delete -cluster prod":           "-name",
		"create -cluster prod -name gpu": "-role",
		create + " extra":                `"extra"`,
		create + " -size -1":             "-size",
	} {
		_, err := parse(strings.Fields(command), io.Discard)
		require.ErrorContains(t, err, says)
	}
}
