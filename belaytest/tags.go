package belaytest

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode/utf8"
)

// mergeTags returns a new map of existing and added, under the limits that EKS,
// Auto Scaling and EC2 share.
func mergeTags(existing, added map[string]string) (map[string]string, error) {
	merged := map[string]string{}
	maps.Copy(merged, existing)
	for key, value := range added {
		if key == "" || strings.HasPrefix(key, "aws:") || utf8.RuneCountInString(key) > 128 || utf8.RuneCountInString(value) > 256 {
			return nil, fmt.Errorf("tag %q is reserved, empty or too long", key)
		}
		merged[key] = value
	}
	count := 0
	for key := range merged {
		if !strings.HasPrefix(key, "aws:") {
			count++
		}
	}
	if count > 50 {
		return nil, errors.New("a resource may have at most 50 tags")
	}
	return merged, nil
}
