package nodegroup

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay/internal/mark"
)

// The digests of inputs are stored, in a tag or in EKS's memory of a token, and compared
// by later processes. So they must not change when the SDK gains a field or moves one.

// createDigest covers what the caller has set, whatever the order of subnets.
func createDigest(in *eks.CreateNodegroupInput) string {
	sorted := *in
	sorted.Subnets = slices.Sorted(slices.Values(in.Subnets))
	return mark.Digest(encode(reflect.ValueOf(sorted), nil))
}

// updateToken is fresh without a key. With one it depends on the input too, so that a
// changed input is never answered with the update that an earlier one began.
func updateToken[In any](key string, kind types.UpdateType, in *In) string {
	input := encode(reflect.ValueOf(in), firstUpdateFields())
	return "belay-" + mark.Digest(fmt.Sprintf("%q %s %s", cmp.Or(key, rand.Text()), kind, input))
}

// layout lists, by the name of a struct type, the fields to encode whether set or not.
type layout map[string]string

// firstUpdateFields is what the first release hashed. It never changes.
func firstUpdateFields() layout {
	return layout{
		"UpdateNodegroupConfigInput":  "ClusterName NodegroupName ClientRequestToken Labels NodeRepairConfig ScalingConfig Taints UpdateConfig WarmPoolConfig",
		"UpdateNodegroupVersionInput": "ClusterName NodegroupName ClientRequestToken Force LaunchTemplate ReleaseVersion Version",
		"LaunchTemplateSpecification": "Id Name Version",
		"NodegroupScalingConfig":      "DesiredSize MaxSize MinSize",
		"NodegroupUpdateConfig":       "MaxUnavailable MaxUnavailablePercentage UpdateStrategy",
		"NodeRepairConfig": "Enabled MaxParallelNodesRepairedCount MaxParallelNodesRepairedPercentage " +
			"MaxUnhealthyNodeThresholdCount MaxUnhealthyNodeThresholdPercentage NodeRepairConfigOverrides",
		"NodeRepairConfigOverrides": "MinRepairWaitTimeMins NodeMonitoringCondition NodeUnhealthyReason RepairAction",
		"Taint":                     "Effect Key Value",
		"UpdateLabelsPayload":       "AddOrUpdateLabels RemoveLabels",
		"UpdateTaintsPayload":       "AddOrUpdateTaints RemoveTaints",
		"WarmPoolConfig":            "Enabled MaxGroupPreparedCapacity MinSize PoolState ReuseOnScaleIn",
	}
}

// encode returns v as JSON. A struct has its fixed fields, and then by name those of
// the others that are set and not empty.
func encode(v reflect.Value, fixed layout) string {
	var parts []string
	switch v = reflect.Indirect(v); {
	case !v.IsValid():
		return "null"
	case v.Kind() == reflect.Slice && v.Len() > 0:
		for i := range v.Len() {
			item := encode(v.Index(i), fixed)
			if fixed == nil && empty(item) {
				item = "null"
			}
			parts = append(parts, item)
		}
		return "[" + strings.Join(parts, ",") + "]"
	case v.Kind() != reflect.Struct, v.Type() == reflect.TypeFor[time.Time]():
		data, _ := json.Marshal(v.Interface()) // strings and numbers can't fail
		return string(data)
	}
	always := strings.Fields(fixed[v.Type().Name()])
	for _, name := range always {
		parts = append(parts, fmt.Sprintf("%q:%s", name, encode(v.FieldByName(name), fixed)))
	}
	for i := range v.NumField() {
		field, value := v.Type().Field(i), v.Field(i)
		if !field.IsExported() || value.IsZero() || slices.Contains(always, field.Name) {
			continue
		}
		if text := encode(value, nil); !empty(text) {
			parts = append(parts, fmt.Sprintf("%q:%s", field.Name, text))
		}
	}
	slices.Sort(parts[len(always):])
	return "{" + strings.Join(parts, ",") + "}"
}

func empty(text string) bool { return slices.Contains([]string{"null", `""`, "[]", "{}"}, text) }
