package engine

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/belay/belay/internal/idfilter"
	"github.com/belay/belay/internal/request/awsreq"
)

// reader takes snapshots, and brings the record up to date with each.
type reader struct {
	*call
	journal *journal
	// last is the newest snapshot, which is empty before the first.
	last *Snapshot
}

// group reads the group and its detached instances, but no hosts.
func (r *reader) group(ctx context.Context) (*Snapshot, error) {
	group, err := r.Scaler.Group(ctx, r.GroupName)
	if err != nil {
		return nil, err
	}
	detached := map[string]ec2types.Instance{}
	if r.Record == nil || r.Batch == nil {
		r.last = newSnapshot(group, detached, time.Now())
		return r.last, nil
	}
	out := filter(r.Batch.Old, func(m *Member) bool {
		return m.Fate != fateRemoved && (m.Out || m.Sent == changeDetach || (m.Dead && m.retired()))
	})
	if err := idfilter.Each(ids(out), func(f ec2types.Filter) error { return r.describe(ctx, f, detached) }); err != nil {
		return nil, err
	}
	r.last = newSnapshot(group, detached, time.Now())
	r.emit(ctx, r.observe(r.last)...)
	return r.last, nil
}

// describe adds the instances that match a filter to found.
func (r *reader) describe(ctx context.Context, filter ec2types.Filter, found map[string]ec2types.Instance) error {
	return awsreq.Pages(func(token *string) (*string, error) {
		page, err := awsreq.Read(ctx, "ec2:DescribeInstances", r.EC2.DescribeInstances, &ec2.DescribeInstancesInput{Filters: []ec2types.Filter{filter}, NextToken: token})
		if err != nil {
			return nil, err
		}
		for _, reservation := range page.Reservations {
			for _, i := range reservation.Instances {
				found[aws.ToString(i.InstanceId)] = i
			}
		}
		return page.NextToken, nil
	})
}

// batchHosts returns s with the batch's hosts. Only a listing finds a host by its
// instance, so it lists them all while a replacement in service has none.
func (r *reader) batchHosts(ctx context.Context, s *Snapshot) (*Snapshot, error) {
	return r.hosts(ctx, s, slices.ContainsFunc(r.Batch.members(), func(m *Member) bool { return m.Name == "" && s.inService(m) }))
}

// allHosts returns s with every host.
func (r *reader) allHosts(ctx context.Context, s *Snapshot) (*Snapshot, error) {
	return r.hosts(ctx, s, true)
}

func (r *reader) hosts(ctx context.Context, s *Snapshot, all bool) (*Snapshot, error) {
	var batch *Batch
	if r.Record != nil {
		batch = r.Batch
	}
	hosts, err := r.Cluster.Read(ctx, filter(batch.members(), func(m *Member) bool { return m.Name != "" && m.alive() }), all)
	if err != nil {
		return nil, err
	}
	batch.observeHosts(hosts)
	with := *s
	with.Hosts = hosts
	return &with, nil
}
