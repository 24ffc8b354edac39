package main

import (
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/temporal"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func TestAnOutageIsRetriedButADenialIsNot(t *testing.T) {
	for code, fault := range map[string]belaytest.Fault{"Timeout": belaytest.Throttle("eks:*"), "Denied": belaytest.Deny("eks:*")} {
		synctest.Test(t, func(t *testing.T) {
			cloud := belaytest.New()
			cloud.Inject(fault)
			_, err := nodegroup.New(eks.NewFromConfig(cloud.Config())).CreateNodegroup(t.Context(), gpuGroup())

			var got *temporal.ApplicationError
			require.ErrorAs(t, failure(t.Context(), err), &got)
			require.Equal(t, code, got.Type())
			require.Equal(t, code == "Denied", got.NonRetryable())
		})
	}
}
