package stack

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/smithy-go"
)

// EKS serves a simulated cloud's node groups over HTTP, so that several processes
// can share them. Unlike moto's, they stay CREATING for a while, and can be tagged.
func EKS(tb testing.TB, simulated aws.Config) *AWS {
	tb.Helper()
	client := eks.NewFromConfig(simulated, func(o *eks.Options) { o.RetryMaxAttempts = 1 })
	mux := http.NewServeMux()
	route(mux, "POST /clusters/{cluster}/node-groups", client.CreateNodegroup,
		func(r *http.Request, in *eks.CreateNodegroupInput) { in.ClusterName = param(r, "cluster") },
		func(out *eks.CreateNodegroupOutput) object { return nodegroupReply(out.Nodegroup) })
	route(mux, "GET /clusters/{cluster}/node-groups", client.ListNodegroups,
		func(r *http.Request, in *eks.ListNodegroupsInput) { in.ClusterName = param(r, "cluster") },
		func(out *eks.ListNodegroupsOutput) object { return object{"nodegroups": out.Nodegroups} })
	route(mux, "GET /clusters/{cluster}/node-groups/{name}", client.DescribeNodegroup,
		func(r *http.Request, in *eks.DescribeNodegroupInput) {
			in.ClusterName, in.NodegroupName = param(r, "cluster"), param(r, "name")
		},
		func(out *eks.DescribeNodegroupOutput) object { return nodegroupReply(out.Nodegroup) })
	route(mux, "DELETE /clusters/{cluster}/node-groups/{name}", client.DeleteNodegroup,
		func(r *http.Request, in *eks.DeleteNodegroupInput) {
			in.ClusterName, in.NodegroupName = param(r, "cluster"), param(r, "name")
		},
		func(out *eks.DeleteNodegroupOutput) object { return nodegroupReply(out.Nodegroup) })
	route(mux, "POST /tags/{arn}", client.TagResource,
		func(r *http.Request, in *eks.TagResourceInput) { in.ResourceArn = param(r, "arn") },
		func(*eks.TagResourceOutput) object { return object{} })
	route(mux, "DELETE /tags/{arn}", client.UntagResource,
		func(r *http.Request, in *eks.UntagResourceInput) {
			in.ResourceArn, in.TagKeys = param(r, "arn"), r.URL.Query()["tagKeys"]
		},
		func(*eks.UntagResourceOutput) object { return object{} })

	server := httptest.NewServer(mux)
	tb.Cleanup(server.Close)
	return awsAt(tb, server.URL)
}

type object = map[string]any

func param(r *http.Request, name string) *string { return aws.String(r.PathValue(name)) }

// route serves one operation. Its input is the request's body, and what fill takes from the URL.
func route[In, Out any](mux *http.ServeMux, pattern string, call func(context.Context, *In, ...func(*eks.Options)) (*Out, error),
	fill func(*http.Request, *In), reply func(*Out) object,
) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		var in In
		if err := json.NewDecoder(r.Body).Decode(&in); err != nil && !errors.Is(err, io.EOF) {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		fill(r, &in)
		out, err := call(r.Context(), &in)

		var body object
		var refusal smithy.APIError
		var response *awshttp.ResponseError
		switch {
		case err == nil:
			body = reply(out)
		case errors.As(err, &refusal) && errors.As(err, &response):
			w.Header().Set("X-Amzn-ErrorType", refusal.ErrorCode())
			w.WriteHeader(response.HTTPStatusCode())
			body = object{"message": refusal.ErrorMessage()}
		default:
			panic(http.ErrAbortHandler) // a lost reply breaks the connection
		}
		_ = json.NewEncoder(w).Encode(body) // the caller may have been killed
	})
}

// nodegroupReply holds the fields that belay reads.
func nodegroupReply(n *types.Nodegroup) object {
	var issues, groups []object
	for _, issue := range n.Health.Issues {
		issues = append(issues, object{"code": issue.Code, "message": issue.Message})
	}
	if n.Resources != nil {
		for _, g := range n.Resources.AutoScalingGroups {
			groups = append(groups, object{"name": g.Name})
		}
	}
	return object{"nodegroup": object{
		"clusterName": n.ClusterName, "nodegroupName": n.NodegroupName, "nodegroupArn": n.NodegroupArn,
		"status": n.Status, "tags": n.Tags, "createdAt": n.CreatedAt.Unix(),
		"health": object{"issues": issues}, "resources": object{"autoScalingGroups": groups},
	}}
}
