package permissions

import (
	"cmp"
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/belay/belay/belaytest"
)

// dir is where the policies are, from either package that tests them.
const dir = "../../docs/permissions"

// Grant is an IAM statement or an RBAC role.
type Grant struct {
	// Actions are named as in belaytest: "eks:DeleteNodegroup", "kube:list pods".
	Actions []string
	// Role is nil for a statement. One with no namespace is a ClusterRole.
	Role *rbacv1.Role
}

// Grants are by name: a role's own, or a statement's file and Sid, as in "asg.Resize".
type Grants map[string]Grant

// Read returns all that the files grant.
func Read(tb testing.TB) Grants {
	tb.Helper()
	files, err := os.ReadDir(dir)
	require.NoError(tb, err)
	all := Grants{}
	for _, file := range files {
		data, err := os.ReadFile(filepath.Join(dir, file.Name()))
		require.NoError(tb, err)
		if name, iam := strings.CutSuffix(file.Name(), ".json"); iam {
			all.addStatements(tb, name, string(data))
		} else {
			all.addRoles(tb, string(data))
		}
	}
	return all
}

func (all Grants) addStatements(tb testing.TB, file, text string) {
	tb.Helper()
	var policy struct {
		Version   string
		Statement []struct {
			Sid, Effect         string
			Action              []string
			Resource, Condition json.RawMessage
		}
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	require.NoError(tb, decoder.Decode(&policy), file)
	require.Equal(tb, "2012-10-17", policy.Version, file)
	for _, s := range policy.Statement {
		require.Equal(tb, "Allow", s.Effect, s.Sid)
		require.NotEmpty(tb, s.Resource, s.Sid)
		require.NotRegexp(tb, `arn:[^*]`, string(s.Resource)+string(s.Condition), "%s: write arn:*, for any partition", s.Sid)
		all.add(tb, file+"."+s.Sid, Grant{Actions: s.Action})
	}
}

func (all Grants) addRoles(tb testing.TB, text string) {
	tb.Helper()
	for document := range strings.SplitSeq(text, "\n---") {
		grant := Grant{Role: &rbacv1.Role{}}
		require.NoError(tb, yaml.UnmarshalStrict([]byte(document), grant.Role))
		require.Equal(tb, rbacv1.SchemeGroupVersion.String(), grant.Role.APIVersion)
		require.Equal(tb, map[bool]string{true: "ClusterRole", false: "Role"}[grant.Role.Namespace == ""], grant.Role.Kind)
		for _, rule := range grant.Role.Rules {
			require.Len(tb, rule.APIGroups, 1, "an action names no group, so a spare one would go unseen")
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					grant.Actions = append(grant.Actions, "kube:"+verb+" "+resource)
				}
			}
		}
		all.add(tb, grant.Role.Name, grant)
	}
}

func (all Grants) add(tb testing.TB, name string, grant Grant) {
	tb.Helper()
	require.NotContains(tb, all, name)
	require.NotEmpty(tb, grant.Actions, name)
	all[name] = grant
}

// Actions returns what the named grants allow between them.
func (all Grants) Actions(tb testing.TB, names ...string) (actions []string) {
	tb.Helper()
	for _, name := range names {
		require.Contains(tb, all, name)
		actions = append(actions, all[name].Actions...)
	}
	return actions
}

// AllowsName reports whether the named grants allow a call on the object that it is about.
// It is true of any call that no rule of theirs narrows by name.
func (all Grants) AllowsName(call belaytest.Call, names ...string) bool {
	verb, resource, _ := strings.Cut(strings.TrimPrefix(call.Action, "kube:"), " ")
	narrowed := false
	for _, name := range names {
		for _, rule := range cmp.Or(all[name].Role, &rbacv1.Role{}).Rules {
			if !slices.Contains(rule.Verbs, verb) || !slices.Contains(rule.Resources, resource) {
				continue
			}
			// The name of an object that is being created is not known to the authorizer.
			if len(rule.ResourceNames) == 0 || (verb != "create" && slices.Contains(rule.ResourceNames, path.Base(call.Resource))) {
				return true
			}
			narrowed = true
		}
	}
	return !narrowed
}
