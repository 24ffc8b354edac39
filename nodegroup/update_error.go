package nodegroup

import (
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/remedy"
)

// UpdateError is an update that EKS says has failed or was cancelled. The node
// group is usually ACTIVE again by then.
type UpdateError struct {
	ID     string
	Status types.UpdateStatus
	// Errors holds EKS's reasons, each with the nodes or other resources concerned.
	Errors []types.ErrorDetail
}

// Error gives the status, then each reason's code, message and resources.
func (e *UpdateError) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "update %s is %s", e.ID, e.Status)
	separator := ": "
	for _, d := range e.Errors {
		fmt.Fprintf(&b, "%s%s: %s", separator, d.ErrorCode, aws.ToString(d.ErrorMessage))
		if len(d.ResourceIds) > 0 {
			fmt.Fprintf(&b, " (%s)", strings.Join(d.ResourceIds, ", "))
		}
		separator = "; "
	}
	return b.String()
}

func (u Update) target() target { return target{cluster: u.Cluster, name: u.Nodegroup} }

// explain adds to a failure what the update has left, if one may have begun.
func (w *updating) explain(cause error) error {
	u := w.update
	if cause == nil || (u.ID == "" && !w.unsure) {
		return cause
	}
	left := belay.Leftover{
		Resource: u.target().resource(), State: belay.LeftKept,
		Remedy: remedy.Command("aws", "eks", "describe-update", "--name", u.Cluster, "--nodegroup-name", u.Nodegroup, "--update-id", u.ID),
	}
	var failed *UpdateError
	reason := "update " + u.ID + " was not seen to end, and can't be cancelled"
	switch {
	case u.ID == "":
		reason, left.State = "an update may have begun", belay.LeftUnknown
		left.Remedy = remedy.Command("aws", "eks", "list-updates", "--name", u.Cluster, "--nodegroup-name", u.Nodegroup)
	case errors.As(cause, &failed):
		reason = "the update may have been applied in part"
	}
	if u.Type == types.UpdateTypeVersionUpdate {
		reason += "; a version update can't be undone"
	}
	left.Reason = errors.New(reason)
	if !w.keyed {
		cause = errclass.Final(cause) // the same call would begin another update
	}
	return &belay.Error{Op: w.op.String(), Cause: cause, Left: []belay.Leftover{left}}
}
