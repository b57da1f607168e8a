// Package lease runs a function while holding a Kubernetes Lease.
package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/util/retry"
)

// ErrLost is the cause with which [Hold] cancels work if it cannot renew the Lease.
var ErrLost = errors.New("lost the connection to the cluster, or the Lease")

// Hold waits to acquire config.Lock, calls work, and releases the Lease once work returns.
// The Lease outlives ctx, so that it also covers any cleanup. The context of work also ends
// if the Lease is lost. client-go logs the election to logger.
func Hold(ctx context.Context, config leaderelection.LeaderElectionConfig, logger logr.Logger, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	acquired := make(chan struct{})
	config.Callbacks.OnStartedLeading = func(context.Context) { close(acquired) }
	config.Callbacks.OnStoppedLeading = func() {
		cancel(fmt.Errorf("%w %s", ErrLost, config.Lock.Describe()))
	}
	elector, err := leaderelection.NewLeaderElector(config)
	if err != nil {
		return err
	}

	// client-go's ReleaseOnCancel is not used, because after a failed renewal it releases the
	// Lease, which can take longer than the Lease lasts, before it reports the loss.
	defer func() {
		if elector.IsLeader() {
			releaseLease(ctx, config)
		}
	}()
	leaseCtx, stopElection := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), logger))
	var election sync.WaitGroup
	election.Go(func() { elector.Run(leaseCtx) })
	defer election.Wait()
	defer stopElection()
	select {
	case <-acquired:
		return work(ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// releaseLease clears the holder of config.Lock, unless that has changed. If it fails, the Lease expires.
func releaseLease(ctx context.Context, config leaderelection.LeaderElectionConfig) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), config.RenewDeadline)
	defer cancel()
	_ = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := config.Lock.Get(ctx)
		if err != nil || record.HolderIdentity != config.Lock.Identity() {
			return err
		}
		record.HolderIdentity = ""
		return config.Lock.Update(ctx, *record)
	})
}
