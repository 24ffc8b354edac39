package nodegroup

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/request/awsreq"
)

const (
	// opCreate marks a group from its creation until it is seen ACTIVE.
	opCreate mark.Op = "create"
	// fieldKeep records KeepOnFailure from the start, so that it survives a crash.
	fieldKeep mark.Field = "keep"
	// fieldSteps records a create by StartCreate, whose caller need never come back.
	fieldSteps mark.Field = "steps"

	// opKey is a held mark that stays on a keyed group for good. Its attempt is
	// the digest of the key.
	opKey      mark.Op    = "key"
	fieldInput mark.Field = "input"

	maxTags = 50
)

// ReadMark describes the mark that an unfinished create has left on a node group. It
// is zero for a group that StartCreate began and that has turned ACTIVE, once the mark has
// run out: nobody was waiting for that create, so nothing was abandoned.
func ReadMark(n *types.Nodegroup) belay.Mark {
	switch m, described := createMark(n); {
	case described.State == belay.MarkAbandoned && m.Fields[fieldKeep] != "" && n.Status == types.NodegroupStatusCreateFailed:
		return belay.Mark{State: belay.MarkHeld}
	case described.State == belay.MarkAbandoned && m.Fields[fieldSteps] != "" && hasBeenActive(n):
		return belay.Mark{}
	default:
		return described
	}
}

func createMark(n *types.Nodegroup) (mark.Mark, belay.Mark) {
	if n == nil {
		return mark.Mark{}, belay.Mark{}
	}
	return mark.Read(opCreate, n.Tags, opCreate.Tag())
}

func keyMark(key string, in *eks.CreateNodegroupInput) mark.Mark {
	return mark.Mark{Op: opKey, Attempt: mark.Digest(key)}.With(fieldInput, createDigest(in))
}

// keyOn returns the key mark on n, and whether it is that of key.
func keyOn(n *types.Nodegroup, key string) (mark.Mark, bool) {
	m, _ := mark.Read(opKey, n.Tags, opKey.Tag())
	return m, m.Attempt == mark.Digest(key)
}

// checkTags makes sure that the caller's tags leave room for ours.
func checkTags(tags map[string]string, keyed bool) error {
	room := maxTags - 1
	if keyed {
		room--
	}
	if len(tags) > room {
		return errclass.Invalid("Tags", fmt.Sprintf("%d tags leave no room for belay's; at most %d fit", len(tags), room))
	}
	for key := range tags {
		if strings.HasPrefix(key, "belay:") {
			return errclass.Invalid("Tags", fmt.Sprintf("%q has a prefix that belay keeps for its own", key))
		}
	}
	return nil
}

func withMarks(tags map[string]string, marks ...mark.Mark) map[string]string {
	all := map[string]string{}
	maps.Copy(all, tags)
	for _, m := range marks {
		all[m.Op.Tag()] = m.String()
	}
	return all
}

func (m *Manager) writeMark(ctx context.Context, t target, written mark.Mark) error {
	_, err := awsreq.Write(ctx, "eks:TagResource", m.client.TagResource, &eks.TagResourceInput{ResourceArn: &t.arn, Tags: withMarks(nil, written)})
	return err
}
