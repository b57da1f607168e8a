package drive

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/snug/snug/kube/internal/lease"
)

const (
	leaseName = "snug-apply"

	// After a kill, the next run waits for leaseDuration. A run that cannot renew the Lease
	// for renewDeadline stops, so it has stopped before another can start.
	leaseDuration = 20 * time.Second
	renewDeadline = 15 * time.Second
	renewInterval = time.Second

	runIDLength = 8
)

// ErrBusy reports that another run is in progress on the cluster.
var ErrBusy = errors.New("another run is in progress on this cluster")

// withLease calls work while holding the cluster's Lease, with a new run ID for its marks.
// The context passed to work also ends if the Lease is lost.
func (d *Driver) withLease(ctx context.Context, work func(ctx context.Context, runID string) error) error {
	runID := rand.String(runIDLength)
	host, _ := os.Hostname() // the name only helps operators to find the holder
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	lock := &failFastLock{fail: cancel, LeaseLock: &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: d.options.LockNamespace, Name: leaseName},
		Client:    d.clients.Typed.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: runID + "@" + host},
	}}
	config := leaderelection.LeaderElectionConfig{Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: renewInterval}
	return lease.Hold(ctx, config, logr.Discard(), func(ctx context.Context) error { return work(ctx, runID) })
}

// A failFastLock is a Lease lock that calls fail where client-go's would retry forever: if
// the Lease cannot be read or written, or if another process renews it and so is running.
type failFastLock struct {
	*resourcelock.LeaseLock
	fail       func(error)
	held       bool
	lastRecord *resourcelock.LeaderElectionRecord
}

func (l *failFastLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.LeaseLock.Get(ctx)
	switch {
	case l.held, apierrors.IsNotFound(err):
	case err != nil:
		l.fail(fmt.Errorf("reading the Lease %s: %w", l.Describe(), err))
	case l.lastRecord != nil && record.HolderIdentity != "" && record.HolderIdentity != l.Identity() && !record.RenewTime.Equal(&l.lastRecord.RenewTime):
		l.fail(fmt.Errorf("%w: %q holds the Lease %s", ErrBusy, record.HolderIdentity, l.Describe()))
	default:
		l.lastRecord = record
	}
	return record, raw, err
}

func (l *failFastLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.recordWrite(l.LeaseLock.Create(ctx, record))
}

func (l *failFastLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.recordWrite(l.LeaseLock.Update(ctx, record))
}

func (l *failFastLock) recordWrite(err error) error {
	l.held = l.held || err == nil
	if !l.held && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		l.fail(fmt.Errorf("acquiring the Lease %s: %w", l.Describe(), err))
	}
	return err
}
