package lease

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// A partitionedLock answers no request between the times start and end.
type partitionedLock struct {
	resourcelock.LeaseLock
	start, end time.Time
	record     resourcelock.LeaderElectionRecord
}

func (l *partitionedLock) waitForConnection(ctx context.Context) error {
	if time.Now().After(l.start) {
		select {
		case <-time.After(time.Until(l.end)):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (l *partitionedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	return new(l.record), nil, l.waitForConnection(ctx)
}

func (l *partitionedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := l.waitForConnection(ctx)
	if err == nil {
		l.record = record
	}
	return err
}

func TestWorkStopsBeforeTheLeaseExpiresOrIsReleased(t *testing.T) {
	for _, partitionDuration := range []time.Duration{17 * time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			lock := &partitionedLock{start: time.Now().Add(time.Minute), end: time.Now().Add(time.Minute + partitionDuration)}
			lock.LockConfig.Identity = "holder"
			config := leaderelection.LeaderElectionConfig{Lock: lock, LeaseDuration: 20 * time.Second, RenewDeadline: 15 * time.Second, RetryPeriod: time.Second}
			err := Hold(t.Context(), config, logr.Discard(), func(ctx context.Context) error {
				<-ctx.Done()
				assert.Less(t, time.Since(lock.record.RenewTime.Time), config.LeaseDuration)
				assert.Equal(t, "holder", lock.record.HolderIdentity)
				return context.Cause(ctx)
			})
			require.ErrorContains(t, err, "lost the connection")
			assert.Equal(t, time.Now().Before(lock.end), lock.record.HolderIdentity != "", "it is released if the server is reachable")
		})
	}
}
