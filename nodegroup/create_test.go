package nodegroup_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func TestCreateReturnsAnActiveGroupWithOnlyTheCallersTags(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		in, want := input(), input()
		in.Tags, want.Tags = map[string]string{"team": "ml"}, map[string]string{"team": "ml"}
		var events []belay.Event

		got, err := w.CreateNodegroup(t.Context(), in, record(&events))

		require.NoError(t, err)
		require.Equal(t, types.NodegroupStatusActive, got.Status)
		require.Equal(t, want.Tags, got.Tags)
		require.Equal(t, want.Tags, w.only(types.NodegroupStatusActive).Tags)
		require.Equal(t, want, in, "the input must not change")
		require.Equal(t, nodegroup.StepCreate, events[0].Step)
		require.Len(t, events, len(w.Calls(describe)), "the create, and every poll but the last")
	})
}

// terraform-aws-modules/terraform-aws-eks#1191
func TestTakenNameIsErrExistsAndDeletesNothing(t *testing.T) {
	for name, opt := range map[string]func(*nodegroup.CreateOptions){"plain": nil, "keyed": keyed} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w world) {
				theirs := w.addGPU()
				err := w.create(opt)
				requireNothingChanged(t, err, belay.ErrExists)
				require.False(t, belay.Retryable(err))
				require.Equal(t, theirs, w.only(types.NodegroupStatusActive))
			})
		})
	}
}

func TestRefusedCreateDeletesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.Inject(belaytest.Deny("iam:PassRole"))
		err := w.create()
		requireNothingChanged(t, err, belay.ErrDenied)
		require.ErrorContains(t, err, "iam:PassRole")
		require.Empty(t, w.Calls(remove))
	})
}

// aws/aws-sdk-go-v2#2080
func TestThrottlingAndServerErrorsAreRetried(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.Inject(belaytest.Throttle(create).Times(4), belaytest.Throttle(describe).Times(20),
			belaytest.Fail(describe).Skip(25).Times(10), belaytest.Fail("eks:UntagResource").Times(4))
		require.NoError(t, w.create())
		require.Empty(t, w.only(types.NodegroupStatusActive).Tags)
	})
}

func TestHungDescribeDoesNotUseUpTheWait(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.Inject(belaytest.Delay(describe, time.Hour).Once())
		began := time.Now()
		require.NoError(t, w.create())
		require.Less(t, time.Since(began), 4*time.Minute)
	})
}

func TestLaggingReadsDoNotFailACreate(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.addGPU()
		time.Sleep(time.Minute)
		w.Cloud.DeleteNodegroup("prod", "gpu") // reads go on showing this one, ACTIVE
		time.Sleep(10 * time.Second)

		got, err := w.CreateNodegroup(t.Context(), input())

		require.NoError(t, err)
		require.Equal(t, w.only(types.NodegroupStatusActive).ARN, *got.NodegroupArn)
	}, func(o *belaytest.Options) { o.ReadLag = 30 * time.Second })
}

func TestRoleThatMayNotTagCreatesWithoutAMarkAndWarns(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.Inject(belaytest.Deny("eks:TagResource"), belaytest.Deny("eks:UntagResource"))
		var events []belay.Event
		w.failCreate()
		w.requireRolledBack(w.create())

		require.NoError(t, w.create(record(&events)))

		w.only(types.NodegroupStatusActive)
		warning := events[slices.IndexFunc(events, func(e belay.Event) bool { return e.Step == belay.StepWarn })]
		require.ErrorContains(t, warning.Err, "eks:TagResource")
	})
}

func TestFailingToClearTheMarkNeverFailsAGoodGroup(t *testing.T) {
	for _, fault := range []belaytest.Fault{belaytest.Deny("eks:UntagResource"), belaytest.Fail("eks:UntagResource")} {
		simulate(t, func(t *testing.T, w world) {
			w.Inject(fault)
			var events []belay.Event
			require.NoError(t, w.create(record(&events)))
			require.Contains(t, w.only(types.NodegroupStatusActive).Tags, "belay:create")
			require.Equal(t, belay.StepWarn, events[len(events)-1].Step)
		})
	}
}

func TestNamesAreTrimmed(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		in := input()
		in.ClusterName, in.NodegroupName = aws.String(" prod"), aws.String("gpu\r\n")
		_, err := w.CreateNodegroup(t.Context(), in)
		require.NoError(t, err)
		require.Equal(t, "gpu", w.only(types.NodegroupStatusActive).Name)
	})
}

func TestBadInputIsNamedBeforeAnyCall(t *testing.T) {
	tags := func(n int) map[string]string {
		tags := map[string]string{}
		for i := range n {
			tags[fmt.Sprint(i)] = ""
		}
		return tags
	}
	type in = eks.CreateNodegroupInput
	type options = nodegroup.CreateOptions
	for _, c := range []struct {
		field string
		spoil func(*in, *options)
	}{
		{"ClusterName", func(in *in, _ *options) { in.ClusterName = nil }},
		{"NodegroupName", func(in *in, _ *options) { in.NodegroupName = aws.String("  ") }},
		{"NodegroupName", func(in *in, _ *options) { in.NodegroupName = aws.String(strings.Repeat("n", 64)) }},
		{"NodegroupName", func(in *in, _ *options) { in.NodegroupName = aws.String("gpu; rm") }},
		{"NodeRole", func(in *in, _ *options) { in.NodeRole = nil }},
		{"Key", func(in *in, _ *options) { in.ClientRequestToken = aws.String("mine") }},
		{"Tags", func(in *in, _ *options) { in.Tags = tags(50) }},
		{"Tags", func(in *in, o *options) { in.Tags, o.Key = tags(49), "k" }},
		{"Tags", func(in *in, _ *options) { in.Tags = map[string]string{"belay:create": "x"} }},
		{"Timeout", func(_ *in, o *options) { o.Timeout = -1 }},
		{"UndoTimeout", func(_ *in, o *options) { o.UndoTimeout = -1 }},
	} {
		simulate(t, func(t *testing.T, w world) {
			in, spoilt := input(), options{}
			c.spoil(in, &spoilt)
			_, err := w.CreateNodegroup(t.Context(), in, func(o *options) { *o = spoilt })
			requireNothingChanged(t, err, belay.ErrInvalid)
			require.ErrorContains(t, err, c.field)
			require.Empty(t, w.Calls("*"))
		})
	}
	simulate(t, func(t *testing.T, w world) {
		_, err := w.CreateNodegroup(t.Context(), nil)
		require.ErrorContains(t, err, "invalid input")
		require.ErrorContains(t, w.Manager.DeleteNodegroup(t.Context(), nil), "invalid input")
		w.Manager = nodegroup.New(eks.NewFromConfig(w.Config()), func(o *nodegroup.Options) { o.PollInterval = -1 })
		require.ErrorContains(t, w.create(), "PollInterval")
		require.Empty(t, w.Calls("*"))
	})
}

func TestEndedContextCreatesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := w.CreateNodegroup(ctx, input())
		requireNothingChanged(t, err, context.Canceled)
		require.Empty(t, w.Calls("*"))
	})
}

// sparseEKS answers with as little as the SDK's types allow.
type sparseEKS struct {
	nodegroup.API
	described *types.Nodegroup
	deletes   int
}

func (*sparseEKS) CreateNodegroup(context.Context, *eks.CreateNodegroupInput, ...func(*eks.Options)) (*eks.CreateNodegroupOutput, error) {
	return &eks.CreateNodegroupOutput{}, nil
}

func (s *sparseEKS) DescribeNodegroup(context.Context, *eks.DescribeNodegroupInput, ...func(*eks.Options)) (*eks.DescribeNodegroupOutput, error) {
	return &eks.DescribeNodegroupOutput{Nodegroup: s.described}, nil
}

func (s *sparseEKS) DeleteNodegroup(context.Context, *eks.DeleteNodegroupInput, ...func(*eks.Options)) (*eks.DeleteNodegroupOutput, error) {
	s.deletes++
	return &eks.DeleteNodegroupOutput{}, nil
}

func TestNilFieldsAndUnknownStatusesAreWaitedOn(t *testing.T) {
	for _, described := range []*types.Nodegroup{nil, {}, {Status: "HIBERNATING", Health: &types.NodegroupHealth{Issues: []types.Issue{{}}}}} {
		simulate(t, func(t *testing.T, w world) {
			client := &sparseEKS{described: described}
			w.Manager = nodegroup.New(client)
			err := w.create()
			require.ErrorIs(t, err, belay.ErrTimeout)
			requireLeft(t, err, belay.LeftGoing)
			require.Equal(t, 1, client.deletes)
		})
	}
}
