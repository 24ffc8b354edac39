// Package busy says which calls a busy Auto Scaling group can refuse.
package busy

// Refuses reports whether AWS documents ScalingActivityInProgress as an error of
// an action. It knows only the actions that are simulated.
func Refuses(action string) bool {
	switch action {
	case "autoscaling:SetDesiredCapacity", "autoscaling:TerminateInstanceInAutoScalingGroup", "autoscaling:UpdateAutoScalingGroup":
		return true
	}
	return false
}
