package e2e

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/test/e2e/stack"
)

func TestMotoAnswersTheSDK(t *testing.T) {
	moto := stack.Moto(t)
	queue, err := sqs.NewFromConfig(moto.Config).CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: new("notices")})
	require.NoError(t, err)
	require.Contains(t, *queue.QueueUrl, moto.URL)
}
