package belaytest

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
)

const (
	tokenHeader    = "X-Aws-Ec2-Metadata-Token"
	tokenTTLHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	metadataToken  = "belaytest"
)

// Metadata returns the metadata client of a new [Process] on the given instance.
func (c *Cloud) Metadata(id string) *imds.Client { return c.NewProcess().Metadata(id) }

// Metadata returns the SDK's client for the metadata service of the given instance.
// It is answered in memory, and requires a session token as IMDSv2 does. It serves
// the instance's id and zone, its target lifecycle state, and its Spot, rebalance
// and maintenance notices.
//
// For a [Fault], its calls are "imds:GetMetadata" and "imds:GetToken", and their
// resource is the instance's id.
func (p *Process) Metadata(id string) *imds.Client {
	p.cloud.Instance(id) // panics on an unknown one
	return imds.New(imds.Options{
		Endpoint:          "http://127.0.0.1:1",
		HTTPClient:        metadataService{p, id},
		ClientEnableState: imds.ClientEnabled,
	})
}

type metadataService struct {
	process  *Process
	instance string
}

func (s metadataService) Do(req *http.Request) (*http.Response, error) {
	call := Call{Action: "imds:GetMetadata", Resource: s.instance}
	if req.Method == http.MethodPut {
		call.Action = "imds:GetToken"
	}
	var status int
	var body string
	switch err := s.process.Serve(req.Context(), call, func(time.Duration) error { return nil }); {
	case err == nil:
		status, body = s.answer(req)
	case errors.Is(err, Denied):
		status = http.StatusForbidden
	case errors.Is(err, Throttled):
		status = http.StatusTooManyRequests
	case errors.Is(err, Failed):
		status = http.StatusInternalServerError
	default:
		return nil, err
	}
	return &http.Response{
		StatusCode: status, Request: req, Body: io.NopCloser(strings.NewReader(body)),
		Header: http.Header{tokenTTLHeader: {req.Header.Get(tokenTTLHeader)}},
	}, nil
}

func (s metadataService) answer(req *http.Request) (status int, body string) {
	switch {
	case req.Method == http.MethodPut && req.URL.Path == "/latest/api/token":
		return http.StatusOK, metadataToken
	case req.Header.Get(tokenHeader) != metadataToken:
		return http.StatusUnauthorized, ""
	}
	if body := s.process.cloud.metadata(s.instance, strings.TrimPrefix(req.URL.Path, "/latest/meta-data/")); body != "" {
		return http.StatusOK, body
	}
	return http.StatusNotFound, ""
}

// metadata returns the document at a path, or "" if there is none.
func (c *Cloud) metadata(id, path string) string {
	c.lock()
	defer c.unlock()
	i := c.mustInstance(id).now()
	switch path {
	case "instance-id":
		return id
	case "placement/availability-zone":
		return i.Zone
	case "autoscaling/target-lifecycle-state":
		return targetState(i)
	case "spot/instance-action":
		if at, ok := c.notices.reclaims[id]; ok {
			return encode(fields{"action": "terminate", "time": at.UTC().Format(time.RFC3339)})
		}
	case "events/recommendations/rebalance":
		if at, ok := c.notices.rebalances[id]; ok {
			return encode(fields{"noticeTime": at.UTC().Format(time.RFC3339)})
		}
	case "events/maintenance/scheduled":
		return encode(c.maintenanceOf(id))
	}
	return ""
}

func targetState(i Instance) string {
	switch state := string(i.Lifecycle); {
	case state == "":
		return ""
	case strings.HasPrefix(state, "Terminat"):
		return "Terminated"
	case strings.HasPrefix(state, "Detach"):
		return "Detached"
	case strings.HasSuffix(state, "Standby"):
		return "Standby"
	default:
		return "InService"
	}
}

func (c *Cloud) maintenanceOf(id string) []fields {
	const layout = "2 Jan 2006 15:04:05 GMT"
	events := []fields{}
	for _, m := range c.notices.maintenance {
		if !slices.Contains(m.instances, id) {
			continue
		}
		event := fields{
			"Code": "instance-retirement", "Description": "The instance is scheduled for retirement.", "EventId": m.id, "State": "active",
			"NotBefore": m.start.UTC().Format(layout), "NotAfter": m.start.Add(maintenanceWindow).UTC().Format(layout),
		}
		if m.cancelled {
			event["State"] = "canceled"
		}
		events = append(events, event)
	}
	return events
}
