package e2e

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/belay/belay/test/e2e/stack"
)

var (
	instanceID   = regexp.MustCompile(`<InstanceId>([^<]+)</InstanceId>`)
	instanceZone = regexp.MustCompile(`<AvailabilityZone>[^<]*</AvailabilityZone>`)
)

// autoScalingProxy stands before moto for one group, with what moto's Auto Scaling
// lacks: it lists no instance refresh, terminates several instances in one call, and
// shows each new instance in the zone that has the fewest, where moto picks one at random.
type autoScalingProxy struct {
	url string

	mu     sync.Mutex
	zones  []string          // in the order that ties go
	zoneOf map[string]string // of every instance that has been listed
}

func newAutoScalingProxy(t *testing.T, moto *stack.AWS, zones ...string) *autoScalingProxy {
	p := &autoScalingProxy{zones: zones, zoneOf: map[string]string{}}
	p.url = inFront(t, moto, p.intercept)
	return p
}

func (p *autoScalingProxy) breakTies(zones ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.zones = zones
}

func (p *autoScalingProxy) intercept(w http.ResponseWriter, r *http.Request, moto http.Handler) {
	body, _ := io.ReadAll(r.Body)
	form, _ := url.ParseQuery(string(body))
	r.Body = io.NopCloser(bytes.NewReader(body))
	switch call := form.Get("Action"); {
	case call == "TerminateInstanceInAutoScalingGroup" && !form.Has("InstanceId"):
		fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult><Activities>%s</Activities></%[1]sResult></%[1]sResponse>", call, terminateEach(r, form, moto))
	case call == "DescribeInstanceRefreshes":
		fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult/></%[1]sResponse>", call)
	case call == "DescribeAutoScalingGroups", call == "DescribeAutoScalingInstances":
		reply := httptest.NewRecorder()
		moto.ServeHTTP(reply, r)
		w.WriteHeader(reply.Code)
		fmt.Fprint(w, p.place(reply.Body.String()))
	default:
		moto.ServeHTTP(w, r)
	}
}

// terminateEach makes one call for each instance of a batch, and returns their activities.
func terminateEach(r *http.Request, form url.Values, moto http.Handler) (activities string) {
	for n := 1; form.Has(fmt.Sprint("InstanceIds.member.", n)); n++ {
		form.Set("InstanceId", form.Get(fmt.Sprint("InstanceIds.member.", n)))
		one, body, reply, status := r.Clone(r.Context()), form.Encode(), httptest.NewRecorder(), "InProgress"
		one.Body, one.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
		if moto.ServeHTTP(reply, one); reply.Code != http.StatusOK {
			status = "Failed"
		}
		activities += fmt.Sprintf("<member><Description>Terminating EC2 instance: %s</Description><StatusCode>%s</StatusCode></member>",
			form.Get("InstanceId"), status)
	}
	return activities
}

// place rewrites the zone of each instance in a listing.
func (p *autoScalingProxy) place(listing string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	count := map[string]int{}
	for _, id := range instanceID.FindAllStringSubmatch(listing, -1) {
		count[p.zoneOf[id[1]]]++
	}
	members := strings.SplitAfter(listing, "</member>")
	for n, member := range members {
		id := instanceID.FindStringSubmatch(member)
		if id == nil {
			continue
		}
		if p.zoneOf[id[1]] == "" {
			p.zoneOf[id[1]] = slices.MinFunc(p.zones, func(a, b string) int { return count[a] - count[b] })
			count[p.zoneOf[id[1]]]++
		}
		members[n] = instanceZone.ReplaceAllLiteralString(member, "<AvailabilityZone>"+p.zoneOf[id[1]]+"</AvailabilityZone>")
	}
	return strings.Join(members, "")
}

// listed returns the zone of every instance that has been listed so far.
func (p *autoScalingProxy) listed() map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.zoneOf)
}
