package nodegroup

import (
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
)

// StatusError is a node group whose status fails the operation, such as
// CREATE_FAILED or DELETE_FAILED. Find it with [errors.As].
type StatusError struct {
	Status types.NodegroupStatus
	// Issues are the health issues with which EKS explains the status.
	Issues []types.Issue
}

// Error gives the status, and each issue's code, message and resources.
func (e *StatusError) Error() string {
	var issues []string
	for _, issue := range e.Issues {
		text := fmt.Sprintf("%s: %s", issue.Code, aws.ToString(issue.Message))
		if len(issue.ResourceIds) > 0 {
			text += fmt.Sprintf(" %v", issue.ResourceIds)
		}
		issues = append(issues, text)
	}
	if len(issues) == 0 {
		return "status " + string(e.Status)
	}
	return fmt.Sprintf("status %s (%s)", e.Status, strings.Join(issues, "; "))
}

func statusOf(n *types.Nodegroup) *StatusError {
	e := &StatusError{Status: n.Status}
	if n.Health != nil {
		e.Issues = n.Health.Issues
	}
	return e
}

// hasBeenActive reports whether the status shows that the group is or was ACTIVE, so
// that it may be running someone's pods.
func hasBeenActive(n *types.Nodegroup) bool {
	return n.Status == types.NodegroupStatusActive || n.Status == types.NodegroupStatusUpdating || n.Status == types.NodegroupStatusDegraded
}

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
