package awserr_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/request"
)

func TestRefusalsHaveTheirClassesAndNoOthers(t *testing.T) {
	type answer struct{ code, message string }
	validation := func(message string) answer { return answer{"ValidationError", message} }
	all := []error{
		belay.ErrDenied, belay.ErrNotFound, belay.ErrConflict, belay.ErrExists, belay.ErrInvalid, belay.ErrTimeout,
		errclass.ErrCredentials, awserr.ErrStaleRead, awserr.ErrNoCluster, awserr.ErrNoLifecycleAction,
	}
	for name, c := range map[string]struct {
		classes   []error
		retryable bool
		answers   []answer
	}{
		"expired credentials": {[]error{errclass.ErrCredentials}, true, []answer{
			{"ExpiredToken", ""}, {"ExpiredTokenException", ""}, {"RequestExpired", ""},
			{"InvalidSignatureException", "Signature expired: 20260101T000000Z is now earlier than 20260101T000100Z"},
		}},
		"denied": {[]error{belay.ErrDenied}, false, []answer{
			{"AccessDenied", ""}, {"AccessDeniedException", ""}, {"UnauthorizedOperation", ""},
			{"KmsAccessDenied", ""}, {"KMS.AccessDeniedException", ""},
			{"ClientException", "User: u is not authorized to perform: iam:PassRole"},
			{"InvalidRequestException", "You are not authorized to launch instances with this launch template"},
			validation("You are not authorized to use launch template: lt-1"),
		}},
		"unknown credentials": {[]error{belay.ErrDenied, errclass.ErrCredentials}, false, []answer{
			{"AuthFailure", ""}, {"InvalidClientTokenId", ""}, {"UnrecognizedClientException", ""}, {"SignatureDoesNotMatch", ""},
		}},
		"gone": {[]error{belay.ErrNotFound}, false, []answer{
			validation("AutoScalingGroup name not found - AutoScalingGroup 'w' not found"),
			validation("AutoScalingGroup name not found - null"),
			validation("AutoScalingGroup not found - AutoScaling Group w not found"),
			validation("Auto Scaling group w not found"), validation("Group w not found"),
			{"ResourceNotFoundException", "No node group found for name: w."}, {"NotFoundException", ""},
			{"QueueDoesNotExist", ""}, {"AWS.SimpleQueueService.NonExistentQueue", ""},
			{"InvalidInstanceID.NotFound", ""}, {"InvalidLaunchTemplateId.NotFound", ""},
		}},
		"no cluster": {[]error{belay.ErrNotFound, awserr.ErrNoCluster}, false, []answer{
			{"ResourceNotFoundException", "No cluster found for name: prod."},
		}},
		"no lifecycle action": {[]error{awserr.ErrNoLifecycleAction}, false, []answer{
			validation("No active Lifecycle Action found with instance ID i-1"),
		}},
		"busy": {[]error{belay.ErrConflict}, true, []answer{
			{"ScalingActivityInProgress", ""}, {"ResourceInUse", ""}, {"ConcurrentTagAccess", ""},
		}},
		"stale read": {[]error{belay.ErrConflict, awserr.ErrStaleRead}, true, []answer{
			validation("Instance Id not found - No managed instance found for instance ID: i-1"),
			validation("The instance i-1 is not part of Auto Scaling group w."),
			validation("The instances i-1, i-2 are not part of Auto Scaling group w."),
			validation("The instance i-1 is not in InService or Standby."),
			validation("Instance i-1 is already part of AutoScalingGroup:w"),
			validation("AutoScalingGroup w has min-size=1, max-size=1, and desired-size=1. To detach 1 instance, please update the AutoScalingGroup sizes appropriately."),
		}},
		"node group in use": {[]error{belay.ErrConflict}, false, []answer{{"ResourceInUseException", "currently not in Active State"}}},
		"name taken": {[]error{belay.ErrExists}, false, []answer{
			{"ResourceInUseException", "NodeGroup already exists with name w and cluster name prod"},
		}},
		"limited for now": {nil, true, []answer{
			{"KmsThrottled", ""}, {"KMS.ThrottlingException", ""}, {"OverLimit", ""}, {"RequestThrottled", ""},
			{"ResourcePropagationDelayException", ""},
		}},
		"invalid": {[]error{belay.ErrInvalid}, false, []answer{
			{"InvalidParameterException", ""}, {"BadRequestException", ""}, {"InvalidInstanceID.Malformed", ""}, {"InvalidAddress", ""},
		}},
		"of no class": {nil, false, []answer{
			{"KMS.NotFoundException", "the queue's key is gone, but the queue is not"},
			{"ClientException", "bad identifier"}, {"ResourceLimitExceededException", ""}, {"LimitExceeded", ""},
			validation("Target group t not found"), validation("The security group sg-1 not found"),
			validation("Instance i-1 is not in correct state"),
			validation("New SetDesiredCapacity value 5 is above max value 2 for the AutoScalingGroup."),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, a := range c.answers {
				err := awserr.Wrap("svc:Op", reply(400, &smithy.GenericAPIError{Code: a.code, Message: a.message}))
				for _, class := range all {
					require.Equal(t, slices.Contains(c.classes, class), errors.Is(err, class), "%v is %q", a, class)
				}
				require.Equal(t, c.retryable, belay.Retryable(err), a)
				require.Equal(t, request.NotApplied, request.OutcomeOf(err), a)
			}
		})
	}
}
