package nodegroup_test

import (
	"context"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/nodegroup"
)

// stored keeps the token or the key tag of the last change, and refuses it.
type stored struct {
	*eks.Client
	text string
}

func (s *stored) CreateNodegroup(_ context.Context, in *eks.CreateNodegroupInput, _ ...func(*eks.Options)) (*eks.CreateNodegroupOutput, error) {
	s.text = in.Tags["belay:key"]
	return nil, &types.ClientException{}
}

func (s *stored) UpdateNodegroupConfig(_ context.Context, in *eks.UpdateNodegroupConfigInput, _ ...func(*eks.Options)) (*eks.UpdateNodegroupConfigOutput, error) {
	s.text = *in.ClientRequestToken
	return nil, &types.ClientException{}
}

func (s *stored) UpdateNodegroupVersion(_ context.Context, in *eks.UpdateNodegroupVersionInput, _ ...func(*eks.Options)) (*eks.UpdateNodegroupVersionOutput, error) {
	s.text = *in.ClientRequestToken
	return nil, &types.ClientException{}
}

// The first release computed these, and they must never change.
func TestKeyedCallsSendWhatTheFirstReleaseDid(t *testing.T) {
	text, number := aws.String, aws.Int32
	sizes := &types.NodegroupScalingConfig{MinSize: number(0), MaxSize: number(9), DesiredSize: number(4)}
	taints := []types.Taint{{Key: text("gpu"), Value: text(""), Effect: types.TaintEffectNoSchedule}, {}}
	labels := map[string]string{"team": "<ml> & \"ops\" é", "empty": ""}
	template := &types.LaunchTemplateSpecification{Id: text("lt-1"), Name: text("gpu"), Version: text("3")}
	pace := &types.NodegroupUpdateConfig{MaxUnavailable: number(1), MaxUnavailablePercentage: number(2), UpdateStrategy: "MINIMAL"}
	pool := &types.WarmPoolConfig{Enabled: aws.Bool(true), MaxGroupPreparedCapacity: number(5), MinSize: number(1), PoolState: "STOPPED", ReuseOnScaleIn: aws.Bool(false)}
	repair := &types.NodeRepairConfig{
		Enabled: aws.Bool(false), MaxParallelNodesRepairedCount: number(1), MaxParallelNodesRepairedPercentage: number(2),
		MaxUnhealthyNodeThresholdCount: number(3), MaxUnhealthyNodeThresholdPercentage: number(4),
		NodeRepairConfigOverrides: []types.NodeRepairConfigOverrides{
			{MinRepairWaitTimeMins: number(5), NodeMonitoringCondition: text("Ready"), NodeUnhealthyReason: text("x"), RepairAction: "Replace"}, {},
		},
	}
	withUpdater(t, func(t *testing.T, w updateWorld) {
		client := &stored{Client: eks.NewFromConfig(w.Config())}
		key := func(o *nodegroup.UpdateOptions) { o.Key = "run-7" }
		sent := func(err error) string {
			require.ErrorAs(t, err, new(*types.ClientException))
			return client.text
		}
		config := func(in eks.UpdateNodegroupConfigInput) string {
			in.ClusterName, in.NodegroupName = text("prod"), text(" gpu")
			_, err := nodegroup.NewUpdater(client).StartUpdateConfig(t.Context(), &in, key)
			return sent(err)
		}
		version := func(in eks.UpdateNodegroupVersionInput) string {
			in.ClusterName, in.NodegroupName = text("prod"), text("gpu")
			_, err := nodegroup.NewUpdater(client).StartUpdateVersion(t.Context(), &in, key)
			return sent(err)
		}
		create := func(in eks.CreateNodegroupInput) string {
			in.ClusterName, in.NodegroupName = text("prod"), text("gpu")
			_, err := nodegroup.New(client).StartCreate(t.Context(), &in, keyed)
			return sent(err)
		}

		assert.Equal(t, "belay-d556b218e9180e8a81cfee22ced0f18a", config(eks.UpdateNodegroupConfigInput{ScalingConfig: &types.NodegroupScalingConfig{MinSize: number(5)}}))
		assert.Equal(t, "belay-d881c5bba9f01fb0b6a0421aab498d72", config(eks.UpdateNodegroupConfigInput{
			Labels: &types.UpdateLabelsPayload{AddOrUpdateLabels: map[string]string{}, RemoveLabels: []string{}},
			Taints: &types.UpdateTaintsPayload{}, NodeRepairConfig: &types.NodeRepairConfig{}, WarmPoolConfig: &types.WarmPoolConfig{},
			UpdateConfig: &types.NodegroupUpdateConfig{},
		}))
		assert.Equal(t, "belay-f5550d2f12d9ae0c62dc9bcb39e454eb", config(eks.UpdateNodegroupConfigInput{
			Labels:        &types.UpdateLabelsPayload{AddOrUpdateLabels: labels, RemoveLabels: []string{"b", "", "a"}},
			Taints:        &types.UpdateTaintsPayload{AddOrUpdateTaints: taints, RemoveTaints: taints[:1]},
			ScalingConfig: sizes, NodeRepairConfig: repair, UpdateConfig: pace, WarmPoolConfig: pool,
		}))
		assert.Equal(t, "belay-762eb15a30113c7bf61f6b1632def6db", version(eks.UpdateNodegroupVersionInput{}))
		assert.Equal(t, "belay-195cdc51eea1826572a7ef3fb2cf087c", version(eks.UpdateNodegroupVersionInput{
			Force: true, LaunchTemplate: template, ReleaseVersion: text(""), Version: text("1.34"),
		}))
		assert.Equal(t, "v1:op=key:attempt=e58623ed8853843d4c66d276800f1d7d:until=held:input=15acf2b7d43ea984491ff405b0ee07b6", create(eks.CreateNodegroupInput{
			Labels: map[string]string{}, InstanceTypes: []string{}, RemoteAccess: &types.RemoteAccessConfig{}, Version: text(""),
		}))
		assert.Equal(t, "v1:op=key:attempt=e58623ed8853843d4c66d276800f1d7d:until=held:input=d85d0c52379af1935a9d03375a2ec3b9", create(eks.CreateNodegroupInput{
			NodeRole: text("role"), Subnets: []string{"b", "a"}, AmiType: "CUSTOM", CapacityType: "SPOT", DiskSize: number(0),
			InstanceTypes: []string{"m5.large", ""}, Labels: labels, Tags: labels, LaunchTemplate: template, NodeRepairConfig: repair,
			ReleaseVersion: text("1"), RemoteAccess: &types.RemoteAccessConfig{Ec2SshKey: text("k"), SourceSecurityGroups: []string{"sg-1"}},
			ScalingConfig: sizes, Taints: taints, UpdateConfig: pace, Version: text("1.34"), WarmPoolConfig: pool,
		}))
	})
}
