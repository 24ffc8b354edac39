package asg_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/belay/belay/asg"
)

const longID = "i-0123456789abcdef0"

func providerIDs() map[string]string {
	return map[string]string{
		"aws:///us-east-1a/" + longID:          longID,
		"aws:///us-west-2-pdx-1a/" + longID:    longID,
		"aws:////" + longID:                    longID,
		"aws:///" + longID:                     longID,
		longID:                                 longID,
		"aws:///us-east-1a/i-0123abcd":         "i-0123abcd",
		"\tAWS:///US-EAST-1A/I-0123ABCD\r\n":   "i-0123abcd",
		"":                                     "",
		"aws:///":                              "",
		"i-0123abc":                            "",
		"i-0123abcg":                           "",
		longID + "0":                           "",
		"aws:///us-east-1a/" + longID + "/":    "",
		"gce://project/zone/" + longID:         "",
		"eks-hybrid:///us-west-2/c/" + longID:  "",
		"aws:///us-east-1a/fargate-ip-1-2-3-4": "",
		"aws:///us-east-1a/0a1b/fargate-ip-10-0-0-5.ec2.internal": "",
		"aws:///usw1-az3/sagemaker/cluster/hyperpod-x-" + longID:  "",
		"aws:///usw1-az3/sagemaker/cluster/" + longID:             "",
	}
}

func TestParseProviderID(t *testing.T) {
	for providerID, want := range providerIDs() {
		got, ok := asg.ParseProviderID(providerID)
		require.Equal(t, want, got, "%q", providerID)
		require.Equal(t, want != "", ok, "%q", providerID)
	}
}

func TestEverySpellingOfAnInstanceParsesAndNoLookalikeDoes(t *testing.T) {
	type spelling struct{ id, zone, typed string }
	spellings := rapid.Custom(func(t *rapid.T) spelling {
		id := rapid.StringMatching(`i-([0-9a-f]{8}|[0-9a-f]{17})`).Draw(t, "id")
		zone := rapid.StringMatching(`([a-z]{2}(-[a-z0-9]{1,9}){2,4})?`).Draw(t, "zone")
		typed := rapid.SampledFrom([]string{id, "aws:///" + zone + "/" + id}).Draw(t, "form")
		if rapid.Bool().Draw(t, "upper") {
			typed = strings.ToUpper(typed)
		}
		space := rapid.StringMatching(`[ \t\r\n]{0,2}`)
		return spelling{id, zone, space.Draw(t, "before") + typed + space.Draw(t, "after")}
	})
	for seed := range 500 {
		s := spellings.Example(seed)
		got, _ := asg.ParseProviderID(s.typed)
		require.Equal(t, s.id, got, "seed %d: %q", seed, s.typed)
		for _, lookalike := range []string{"aws:///" + s.zone + "/hyperpod-" + s.id, "aws:///" + s.zone + "/x/" + s.id, "eks-hybrid:///" + s.zone + "/" + s.id} {
			_, ok := asg.ParseProviderID(lookalike)
			require.False(t, ok, "seed %d: %q", seed, lookalike)
		}
	}
}

// FuzzParseProviderID holds the parser to a regular expression, and the cache's
// quicker look-up to the parser.
func FuzzParseProviderID(f *testing.F) {
	for providerID := range providerIDs() {
		f.Add(providerID)
	}
	f.Add("aws:///us-east-1a/" + fleetID(0))
	reference := regexp.MustCompile(`^(?:[aA][wW][sS]:///?(?:[^/]*/)?)?([iI]-(?:[0-9a-fA-F]{8}|[0-9a-fA-F]{17}))$`)
	cache, err := asg.NewCache(f.Context(), fleet(1, 1), fleetSelector())
	require.NoError(f, err)

	f.Fuzz(func(t *testing.T, providerID string) {
		want := ""
		if match := reference.FindStringSubmatch(strings.TrimSpace(providerID)); match != nil {
			want = strings.ToLower(match[1])
		}
		got, _ := asg.ParseProviderID(providerID)
		require.Equal(t, want, got)
		require.Equal(t, got == fleetID(0), cache.HasInstance(providerID))
	})
}
