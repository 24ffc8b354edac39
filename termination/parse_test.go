package termination_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/termination"
)

const (
	someID     = "i-0123456789abcdef0"
	hookFields = `"LifecycleActionToken":"t-1","AutoScalingGroupName":"web","LifecycleHookName":"drain","EC2InstanceId":"` + someID +
		`","LifecycleTransition":"autoscaling:EC2_INSTANCE_TERMINATING","NotificationMetadata":"prod","Destination":"WarmPool"`
	fromHook         = `{"Service":"AWS Auto Scaling","Time":"2026-01-02T15:04:05.000Z",` + hookFields + `}`
	testNotification = `{"Event":"autoscaling:TEST_NOTIFICATION","AutoScalingGroupName":"web"}`

	spotEvent      = "EC2 Spot Instance Interruption Warning"
	stateEvent     = "EC2 Instance State-change Notification"
	rebalanceEvent = "EC2 Instance Rebalance Recommendation"
)

var issued = time.Date(2026, 1, 2, 15, 4, 5, 0, time.UTC)

func event(detailType, detail string) string { return eventAt(issued, detailType, detail) }

func eventAt(at time.Time, detailType, detail string) string {
	return fmt.Sprintf(`{"version":"0","id":"e-1","detail-type":%q,"time":%q,"resources":["bad"],"detail":{%s}}`, detailType, at.Format(time.RFC3339), detail)
}

func viaSNS(message string, times int) string {
	for range times {
		quoted, _ := json.Marshal(message)
		message = `{"Type":"Notification","Timestamp":"2026-01-02T15:09:09.000Z","Message":` + string(quoted) + `}`
	}
	return message
}

func health(status, start string, entities ...string) string {
	return event("AWS Health Event", fmt.Sprintf(`"eventArn":"arn-1","service":"EC2","eventTypeCode":"RETIRE","eventTypeCategory":"scheduledChange",`+
		`"statusCode":%q,"startTime":%q,"affectedEntities":[{"entityValue":"%s"}]`, status, start, strings.Join(entities, `"},{"entityValue":"`)))
}

func mustParse(t *testing.T, message string) []termination.Notice {
	notices, err := termination.Parse([]byte(message))
	require.NoError(t, err, message)
	return notices
}

// aws/aws-node-termination-handler#553, aws/aws-node-termination-handler#568
func TestEveryRouteGivesTheSameNotice(t *testing.T) {
	want := []termination.Notice{{
		Kind: termination.KindTerminate, InstanceID: someID, ID: "t-1", Code: "WarmPool", Time: issued,
		Group: "web", Hook: "drain", Token: "t-1", Metadata: "prod",
	}}
	bridged := event("EC2 Instance-terminate Lifecycle Action", hookFields)
	for _, message := range []string{bridged, fromHook, viaSNS(fromHook, 1), viaSNS(bridged, 4), "\uFEFF " + fromHook + "\r\n"} {
		assert.Equal(t, want, mustParse(t, message))
	}
}

func TestEachKindHasItsCodeAndDeadline(t *testing.T) {
	const instance = `"instance-id":"` + someID + `"`
	for message, want := range map[string]termination.Notice{
		event(spotEvent, instance+`,"instance-action":"stop"`):      {Kind: termination.KindSpot, Code: "stop", Deadline: issued.Add(2 * time.Minute)},
		event(spotEvent, instance+`,"instance-action":"hibernate"`): {Kind: termination.KindSpot, Code: "hibernate", Deadline: issued},
		event(rebalanceEvent, instance):                             {Kind: termination.KindRebalance},
		event(stateEvent, instance+`,"state":" Stopping"`):          {Kind: termination.KindStateChange, Code: "stopping", Deadline: issued},
	} {
		want.InstanceID, want.ID, want.Time = someID, "e-1", issued
		assert.Equal(t, []termination.Notice{want}, mustParse(t, message))
	}
	assert.Equal(t, termination.KindLaunch, mustParse(t, strings.Replace(fromHook, "TERMINATING", "LAUNCHING", 1))[0].Kind)
}

// aws/aws-node-termination-handler#510, aws/aws-node-termination-handler#903
func TestHealthEventGivesEachInstanceItsTime(t *testing.T) {
	due := time.Date(2026, 2, 4, 2, 0, 0, 0, time.UTC)
	for _, start := range []string{"Wed, 04 Feb 2026 02:00:00 GMT", "wed, 4 feb 2026 02:00:00 gmt", "4 Feb 2026 02:00:00 GMT", "2026-02-04T03:00:00+01:00"} {
		notices := mustParse(t, health("upcoming", start, "i-00000001", "vol-00000009", "i-00000002", "i-00000003"))
		require.Len(t, notices, 3)
		for i, n := range notices {
			assert.Equal(t, termination.Notice{
				Kind: termination.KindMaintenance, InstanceID: fmt.Sprintf("i-%08d", i+1), ID: "arn-1", Code: "RETIRE", Time: issued, Deadline: due,
			}, n)
		}
	}
	assert.True(t, mustParse(t, health("closed", "", someID))[0].Cancelled)
}

func TestMessagesThatTakeNothingAwayAreHarmless(t *testing.T) {
	for _, message := range []string{
		testNotification,
		viaSNS(testNotification, 1),
		event(stateEvent, `"instance-id":"`+someID+`","state":"running"`),
		event("EC2 Instance Teleported", `"instance-id":[1,2]`),
		`{"detail-type":"New","detail":7,"id":{},"Type":[],"time":3}`,
		strings.Replace(fromHook, "TERMINATING", "REPAINTING", 1),
		strings.Replace(health("open", "", someID), "scheduledChange", "issue", 1),
	} {
		assert.Empty(t, mustParse(t, message))
	}
}

func TestUnreadableMessageIsRefusedWithItsCause(t *testing.T) {
	for message, want := range map[string]string{
		"":                                      "not a JSON object",
		"[]":                                    "not a JSON object",
		"null":                                  "not from EventBridge",
		`{"hello":1}`:                           "not from EventBridge",
		strings.Repeat("[", 100_000):            "not a JSON object",
		fromHook + strings.Repeat(" ", 2<<20):   "over the limit",
		viaSNS(fromHook, 5):                     "more than 4 envelopes",
		event(spotEvent, ""):                    "not an instance id",
		event(spotEvent, `"instance-id":"i-*"`): "not an instance id",
		`{"detail-type":"AWS Health Event"}`:    "unreadable detail",
		health("upcoming", "soon", someID):      `"soon" is not a time`,
		strings.Replace(fromHook, "web", "", 1): "AutoScalingGroupName",
	} {
		notices, err := termination.Parse([]byte(message))
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.ErrorContains(t, err, want)
		assert.Empty(t, notices)
	}
}

func TestNoticeSurvivesAnyWrappingSpellingAndUnknownFields(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string {
		runes := []rune(`ab"\/{}<é世 `)
		random.Shuffle(len(runes), func(i, j int) { runes[i], runes[j] = runes[j], runes[i] })
		return "x" + string(runes[:random.IntN(len(runes))]) + "x"
	}
	for range 300 {
		want := termination.Notice{
			Kind: termination.KindTerminate, InstanceID: fmt.Sprintf("i-%017x", random.Uint64()),
			Time: time.Unix(random.Int64N(4e9), 0).UTC(), Group: word(), Hook: word(), Token: word(),
		}
		want.ID = want.Token
		at := want.Time.In(time.FixedZone("", 1800*(random.IntN(40)-20)))
		fields, err := json.Marshal(map[string]string{
			"AutoScalingGroupName": want.Group, "lifecyclehookname": " " + want.Hook, "LifecycleActionToken": want.Token + "\r\n",
			"EC2InstanceId": strings.ToUpper(want.InstanceID), "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
			"Time": at.Format(time.RFC1123Z), word(): word(),
		})
		require.NoError(t, err)
		message := string(fields)
		if random.IntN(2) == 0 {
			message = eventAt(at, "EC2 Instance-terminate Lifecycle Action", message[1:len(message)-1])
		}
		assert.Equal(t, []termination.Notice{want}, mustParse(t, viaSNS(message, random.IntN(5))))
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		fromHook, viaSNS(fromHook, 2), testNotification, health("upcoming", "4 Feb 2026 02:00:00 GMT", someID),
		event(spotEvent, `"instance-id":"`+someID+`"`), event(stateEvent, `"instance-id":"`+someID+`","state":"stopped"`),
		health("closed", "", "arn:aws-cn:ec2:cn-north-1:123456789012:instance/"+someID), strings.Replace(fromHook, "Destination", "Action", 1),
		event("EC2 Capacity Reservation Instance Interruption Warning", `"instance-id":"`+someID+`","instance-termination-time":"2026-01-02T15:14:05Z"`),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		notices, err := termination.Parse(message)
		if err != nil {
			require.ErrorIs(t, err, belay.ErrInvalid)
			require.Empty(t, notices)
		}
		for _, n := range notices {
			require.Regexp(t, `^i-[0-9a-f]{8,17}$`, n.InstanceID)
			require.NotEmpty(t, n.Kind)
			require.Equal(t, n.Hook == "", n.Group == "")
		}
	})
}
