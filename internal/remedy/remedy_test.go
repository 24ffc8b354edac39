package remedy_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay/internal/remedy"
)

func TestNamesStayTextInACommand(t *testing.T) {
	require.Equal(t, `aws --name 'a b; $(c)' '' 'it'"'"'s'`, remedy.Command("aws", "--name", "a b; $(c)", "", "it's"))
}
