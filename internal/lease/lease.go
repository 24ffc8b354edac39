// Package lease lets one process at a time hold a Kubernetes Lease, and keep a
// note on it for whoever holds it next.
//
// Every write is conditional on the last, so a holder that writes just before it
// acts learns of a takeover first. That is not fencing: it may still stall between
// the write and the act.
package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	client "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/mark"
)

const noteKey = "belay/note"

// ErrTaken is a Lease that another process holds, or has written since it was
// read. It comes with [belay.ErrConflict].
var ErrTaken = errclass.ErrTaken

// Lease is one would-be holder's view of a Lease. Only one goroutine uses it at a time.
type Lease struct {
	client   client.LeaseInterface
	identity string
	seen     *coordinationv1.Lease
	exists   bool
}

// Free stands in for a Lease that has not been read: it has no holder and no note, and can't be written.
func Free() *Lease { return &Lease{identity: "none", seen: &coordinationv1.Lease{}} }

// Read returns the Lease as it is now. One that doesn't exist is free, with no note.
func Read(ctx context.Context, leases client.LeaseInterface, name string) (*Lease, error) {
	l := &Lease{client: leases, identity: "belay-" + strings.ToLower(rand.Text())}
	found, err := leases.Get(ctx, name, metav1.GetOptions{})
	switch err = kubeerr.Wrap("get leases", err); {
	case errors.Is(err, belay.ErrNotFound):
		l.seen = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
	case err != nil:
		return nil, err
	default:
		l.seen, l.exists = found, true
	}
	return l, nil
}

// Exists reports whether the Lease has been created.
func (l *Lease) Exists() bool { return l.exists }

// Note returns what the last writer left.
func (l *Lease) Note() string { return l.seen.Annotations[noteKey] }

// Expiry returns when the Lease lapses, by its holder's clock. It is zero if nobody holds it.
func (l *Lease) Expiry() time.Time {
	spec := l.seen.Spec
	if holder(l.seen) == "" || spec.RenewTime == nil || spec.LeaseDurationSeconds == nil {
		return time.Time{}
	}
	return spec.RenewTime.Add(time.Duration(*spec.LeaseDurationSeconds) * time.Second).UTC()
}

// Live reports whether anybody holds the Lease, and has not let it lapse.
func (l *Lease) Live() bool { return time.Now().Before(l.Expiry()) }

// Ours reports whether the Lease was last seen in this holder's name, lapsed or not.
func (l *Lease) Ours() bool { return holder(l.seen) == l.identity }

// Take takes or renews the Lease, even from a live holder, and replaces its note.
// It can be repeated after a lost reply.
func (l *Lease) Take(ctx context.Context, lasts time.Duration, note string) error {
	now, seconds := metav1.NowMicro(), int32(min(math.Ceil(lasts.Seconds()), math.MaxInt32))
	spec := coordinationv1.LeaseSpec{HolderIdentity: &l.identity, LeaseDurationSeconds: &seconds, AcquireTime: &now, RenewTime: &now}
	if l.Ours() {
		spec.AcquireTime = l.seen.Spec.AcquireTime
	}
	return l.write(ctx, spec, note)
}

// Release frees the Lease, and replaces its note. It can be repeated after a lost reply.
func (l *Lease) Release(ctx context.Context, note string) error {
	if err := l.write(ctx, coordinationv1.LeaseSpec{}, note); !errors.Is(err, ErrTaken) {
		return err
	}
	return nil // it is ours no longer, either way
}

func (l *Lease) write(ctx context.Context, spec coordinationv1.LeaseSpec, note string) error {
	err := l.put(ctx, spec, note)
	if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && (!l.exists || !errors.Is(err, belay.ErrNotFound)) {
		return err
	}
	// The write that got in first may be one of ours, whose reply was lost.
	now, err := Read(ctx, l.client, l.seen.Name)
	if err != nil {
		return err
	}
	if holder(now.seen) != l.identity {
		return l.taken()
	}
	l.seen, l.exists = now.seen, true
	return l.put(ctx, spec, note)
}

func (l *Lease) put(ctx context.Context, spec coordinationv1.LeaseSpec, note string) (err error) {
	next := l.seen.DeepCopy()
	next.Spec = spec
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, noteKey, note)
	if note == "" {
		delete(next.Annotations, noteKey)
	}
	action := kubeerr.Action("update leases")
	if l.exists {
		next, err = l.client.Update(ctx, next, metav1.UpdateOptions{FieldManager: mark.FieldManager})
	} else {
		action = "create leases"
		next, err = l.client.Create(ctx, next, metav1.CreateOptions{FieldManager: mark.FieldManager})
	}
	if err == nil {
		l.seen, l.exists = next, true
	}
	return kubeerr.Wrap(action, err)
}

func (l *Lease) taken() error {
	return errclass.Conflict("%w %s", ErrTaken, l.seen.Name)
}

func holder(l *coordinationv1.Lease) string {
	if l.Spec.HolderIdentity == nil {
		return ""
	}
	return *l.Spec.HolderIdentity
}
