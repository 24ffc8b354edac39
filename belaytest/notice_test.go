package belaytest_test

import (
	"io"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
)

func (q queueUser) metadata(id, path string) string {
	out, err := q.Metadata(id).GetMetadata(q.t.Context(), &imds.GetMetadataInput{Path: path})
	if err != nil {
		return err.Error()
	}
	body, err := io.ReadAll(out.Content)
	require.NoError(q.t, err)
	return string(body)
}

func TestInterruptWarnsOnBothChannelsAndThenKills(t *testing.T) {
	withQueue(t, belaytest.Queue{}, func(t *testing.T, q queueUser) {
		id := q.AddInstance(nil)
		q.Interrupt(id)
		assert.Contains(t, q.Messages(q.url)[0].Body, "EC2 Spot Instance Interruption Warning")
		assert.JSONEq(t, `{"action":"terminate","time":"2000-01-01T00:02:00Z"}`, q.metadata(id, "spot/instance-action"))
		assert.Contains(t, q.metadata(q.AddInstance(nil), "spot/instance-action"), "404")

		time.Sleep(119 * time.Second)
		assert.EqualValues(t, "running", q.Instance(id).State)
		time.Sleep(time.Minute)
		assert.EqualValues(t, "terminated", q.Instance(id).State)
		messages := q.Messages(q.url)
		require.Len(t, messages, 3)
		assert.Contains(t, messages[1].Body, `"state":"shutting-down"`)
		assert.Contains(t, messages[2].Body, `"state":"terminated"`)
	})
}

func TestScaleInIsAnnouncedInTheQueuesOwnForm(t *testing.T) {
	for delivery, want := range map[belaytest.Delivery]string{
		belaytest.ViaEventBridge: `"detail-type":"EC2 Instance-terminate Lifecycle Action"`,
		belaytest.ViaHook:        `"Service":"AWS Auto Scaling"`,
		belaytest.ViaSNS:         `\"Service\":\"AWS Auto Scaling\"`,
	} {
		withQueue(t, belaytest.Queue{Delivery: delivery}, func(t *testing.T, q queueUser) {
			id := q.AddGroup(belaytest.Group{Name: "web", Desired: 1, Hooks: []belaytest.Hook{{Name: "drain"}}})[0]
			assert.Equal(t, "InService", q.metadata(id, "autoscaling/target-lifecycle-state"))
			token := q.ScaleIn(id)[0].Token
			assert.Contains(t, q.Messages(q.url)[0].Body, want)
			assert.Contains(t, q.Messages(q.url)[0].Body, token)
			assert.Equal(t, "Terminated", q.metadata(id, "autoscaling/target-lifecycle-state"))
		})
	}
}

func TestMaintenanceKillsUnlessCancelled(t *testing.T) {
	withQueue(t, belaytest.Queue{}, func(t *testing.T, q queueUser) {
		retired, spared := q.AddInstance(nil), q.AddInstance(nil)
		q.ScheduleMaintenance(time.Now().Add(time.Hour), retired)
		q.CancelMaintenance(q.ScheduleMaintenance(time.Now().Add(time.Hour), spared))
		assert.Contains(t, q.Messages(q.url)[0].Body, `"startTime":"Sat, 01 Jan 2000 01:00:00 GMT"`)
		assert.Contains(t, q.Messages(q.url)[2].Body, `"statusCode":"closed"`)
		assert.Contains(t, q.metadata(retired, "events/maintenance/scheduled"), `"NotBefore":"1 Jan 2000 01:00:00 GMT"`)
		assert.Contains(t, q.metadata(spared, "events/maintenance/scheduled"), `"State":"canceled"`)

		time.Sleep(2 * time.Hour)
		assert.EqualValues(t, "terminated", q.Instance(retired).State)
		assert.EqualValues(t, "running", q.Instance(spared).State)
	})
}

func TestMetadataServiceSuffersFaults(t *testing.T) {
	withQueue(t, belaytest.Queue{}, func(t *testing.T, q queueUser) {
		id := q.AddInstance(nil)
		q.RecommendRebalance(id)
		q.Inject(belaytest.Deny("imds:GetMetadata").On(id).Once(), belaytest.Fail("imds:GetMetadata").Times(2))
		assert.Contains(t, q.metadata(id, "events/recommendations/rebalance"), "403")
		assert.JSONEq(t, `{"noticeTime":"2000-01-01T00:00:00Z"}`, q.metadata(id, "events/recommendations/rebalance"))
	})
}
