// Package idfilter asks EC2 about instances that it may not know. That takes a
// filter, since one unknown id fails a whole call by ids.
package idfilter

import (
	"errors"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/belay/belay"
)

const maxValues = 200

// Each calls describe with filters that between them cover the ids, until it fails.
//
// That a filter just leaves out an unknown id is unconfirmed. Should EC2 refuse
// one, the filter is halved until that id is alone, so that it hides no other.
func Each(ids []string, describe func(types.Filter) error) error {
	return inChunks(ids, maxValues, describe)
}

func inChunks(ids []string, size int, describe func(types.Filter) error) error {
	for chunk := range slices.Chunk(ids, size) {
		err := describe(types.Filter{Name: aws.String("instance-id"), Values: chunk})
		switch {
		case !errors.Is(err, belay.ErrNotFound):
		case len(chunk) == 1:
			err = nil
		default:
			err = inChunks(chunk, (len(chunk)+1)/2, describe)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
