package awserr

import (
	"errors"
	"regexp"
	"slices"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
)

// The refusals that a caller must tell from the rest of their class.
var (
	// ErrStaleRead is a change that no longer fits the group's members or sizes, as the
	// next read will show. It comes with [belay.ErrConflict], and is retryable.
	ErrStaleRead = errors.New("the group has changed since it was read")
	// ErrNoCluster is an EKS cluster that does not exist. It comes with [belay.ErrNotFound].
	ErrNoCluster = errors.New("no such cluster")
	// ErrNoLifecycleAction is a lifecycle action that has ended, or never began.
	ErrNoLifecycleAction = errors.New("no active lifecycle action")
)

// refusal is a kind of answer with which AWS turns a request down, having changed nothing.
type refusal struct {
	codes []string
	// message is a pattern that the message must hold too, in any letter case, where
	// one code has several meanings.
	message string
	classes []error
	// temporary is true if the same request may succeed later.
	temporary bool
}

// refusals is what the operations that belay calls can answer, beyond the throttling
// and the server errors that the SDK knows. The first that matches decides.
//
// SQS has two spellings of most codes, its own and the older one of its query protocol.
func refusals() []refusal {
	is := func(classes ...error) []error { return classes }
	codes := func(codes ...string) []string { return codes }
	validation := codes("ValidationError") // nearly every refusal of Auto Scaling's
	return []refusal{
		// Credentials that will refresh, and a signature that waited too long to be sent.
		{codes: codes("ExpiredToken", "ExpiredTokenException", "RequestExpired"), classes: is(errclass.ErrCredentials), temporary: true},
		{codes: codes("InvalidSignatureException", "SignatureDoesNotMatch"), message: "signature expired", classes: is(errclass.ErrCredentials), temporary: true},

		// A missing permission, or credentials that AWS doesn't know, which only a hold waits to see replaced.
		{codes: codes("AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "NotAuthorized"), classes: is(belay.ErrDenied)},
		{codes: codes("KmsAccessDenied", "KMS.AccessDeniedException"), classes: is(belay.ErrDenied)},
		{codes: codes("ClientException", "InvalidRequestException", "ValidationError"), message: "not authorized to", classes: is(belay.ErrDenied)},
		{codes: codes("AuthFailure", "InvalidClientTokenId", "UnrecognizedClientException"), classes: is(belay.ErrDenied, errclass.ErrCredentials)},
		{codes: codes("InvalidSignatureException", "SignatureDoesNotMatch"), classes: is(belay.ErrDenied, errclass.ErrCredentials)},

		// Gone.
		{codes: validation, message: "no active lifecycle action", classes: is(ErrNoLifecycleAction)},
		{codes: validation, message: `^(auto ?scaling ?)?group\b.* not found|group name not found`, classes: is(belay.ErrNotFound)},
		{codes: codes("ResourceNotFoundException"), message: "no cluster found", classes: is(belay.ErrNotFound, ErrNoCluster)},
		{codes: codes("ResourceNotFoundException", "NotFoundException"), classes: is(belay.ErrNotFound)},
		{codes: codes("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"), classes: is(belay.ErrNotFound)},
		{codes: codes("InvalidInstanceID.NotFound", "InvalidLaunchTemplateId.NotFound", "InvalidLaunchTemplateId.VersionNotFound",
			"InvalidLaunchTemplateName.NotFoundException"), classes: is(belay.ErrNotFound)},

		// Busy, or changed under the request.
		{codes: codes("ScalingActivityInProgress", "ResourceInUse", "ConcurrentTagAccess"), classes: is(belay.ErrConflict), temporary: true},
		{
			codes: validation, classes: is(belay.ErrConflict, ErrStaleRead), temporary: true,
			message: "no managed instance found|not part of|already part of|not in InService|update the AutoScalingGroup sizes",
		},
		// Whether a node group in use is worth waiting for depends on the operation.
		{codes: codes("ResourceInUseException"), message: "already exists", classes: is(belay.ErrExists)},
		{codes: codes("ResourceInUseException"), classes: is(belay.ErrConflict)},

		// Limits that clear by themselves, and that the SDK does not retry.
		{codes: codes("KmsThrottled", "KMS.ThrottlingException", "OverLimit", "ResourcePropagationDelayException"), temporary: true},

		{codes: codes("InvalidParameterException", "InvalidParameterValue", "InvalidParameterCombination", "BadRequestException"), classes: is(belay.ErrInvalid)},
		{codes: codes("InvalidInstanceID.Malformed", "InvalidLaunchTemplateId.Malformed", "InvalidAddress"), classes: is(belay.ErrInvalid)},
	}
}

// refusalOf returns the refusal that AWS answered with, or the zero value.
func refusalOf(err error) refusal {
	api := apiError(err)
	if api == nil {
		return refusal{}
	}
	for _, r := range refusals() {
		if slices.Contains(r.codes, api.ErrorCode()) && regexp.MustCompile("(?i)"+r.message).MatchString(api.ErrorMessage()) {
			return r
		}
	}
	return refusal{}
}
