package belaytest

import (
	"reflect"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// request is what EKS remembers of a call that has a request token.
type request struct {
	token string
	input shape
}

func newRequest[In any](token *string, in *In) request {
	return request{aws.ToString(token), deepCopy(in)}
}

func checkToken(token string) error {
	if n := len(token); n < 33 || n > 126 {
		return eksInvalid("The client request token parameter must be between 33 and 126 characters.")
	}
	return nil
}

// repeats reports whether EKS takes sent for a repeat of earlier, and why it refuses that, if it does.
func (c *Cloud) repeats(sent, earlier request) (bool, error) {
	switch {
	case sent.token != earlier.token || c.options.IgnoreRequestTokens:
		return false, nil
	case c.options.StrictRequestTokens && !reflect.DeepEqual(sent.input, earlier.input):
		return true, eksInvalid("The client request token was already used with other parameters.")
	}
	return true, nil
}
