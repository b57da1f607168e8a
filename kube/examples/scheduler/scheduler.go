package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

const (
	maxBinds    = 32 // in flight at once
	bindTimeout = 30 * time.Second
	backoff     = time.Second
)

type scheduler struct {
	client  kubernetes.Interface
	events  record.EventRecorder
	log     *slog.Logger
	changed chan struct{}

	mu       sync.Mutex // guards the fields below
	adapter  *kube.Adapter
	placers  map[string]*score.Placer // by schedulerName
	reported map[types.UID]string     // why each pod failed in the last pass
}

// run schedules until ctx is cancelled, and returns once no bind is in flight.
func run(ctx context.Context, client kubernetes.Interface, config *kube.Config, log *slog.Logger) error {
	adapter, err := kube.NewAdapter(kube.Options{Config: config})
	if err != nil {
		return err
	}
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&corev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	s := &scheduler{
		client: client, events: events.NewRecorder(scheme.Scheme, v1.EventSource{Component: "snug"}), log: log,
		changed: make(chan struct{}, 1), adapter: adapter, placers: map[string]*score.Placer{},
	}
	for _, profile := range config.Profiles() {
		if s.placers[profile.Name()], err = score.NewPlacer(adapter.Cluster(), profile.Scorer(), score.Options{}); err != nil {
			return err
		}
	}
	if err := s.startInformers(ctx); err != nil {
		return err
	}

	var binds sync.WaitGroup
	defer binds.Wait()
	slots := make(chan struct{}, maxBinds)
	for ctx.Err() == nil {
		reserved, rejected := s.schedulePending()
		for _, unit := range reserved {
			if ctx.Err() != nil {
				break // only between units, so that no gang is left partly bound
			}
			for _, pod := range unit {
				slots <- struct{}{}
				binds.Go(func() { s.bindPod(ctx, pod); <-slots })
			}
		}
		// These finish before the next pass, so that no status update arrives after the pod is bound.
		workqueue.ParallelizeUntil(ctx, maxBinds, len(rejected), func(i int) { s.markUnschedulable(ctx, rejected[i]) })
		select {
		case <-s.changed:
		case <-ctx.Done():
		}
	}
	return nil
}

// startInformers feeds the adapter from informers, and returns when their caches have synced.
func (s *scheduler) startInformers(ctx context.Context) error {
	factory := informers.NewSharedInformerFactoryWithOptions(s.client, 0, informers.WithTweakListOptions(func(o *metav1.ListOptions) {
		if o.ResourceVersion == "0" {
			o.ResourceVersion = "" // a cached list could miss the last binds before a restart
		}
	}))
	handler := s.adapter.Handler(&s.mu, func(err error) {
		if err != nil {
			s.log.Error("cannot use an object", "error", err)
		}
		s.triggerPass()
	})
	core, apps, storage := factory.Core().V1(), factory.Apps().V1(), factory.Storage().V1()
	var synced []cache.InformerSynced
	for _, informer := range []cache.SharedIndexInformer{
		core.Nodes().Informer(), core.Pods().Informer(), core.Namespaces().Informer(), core.Services().Informer(),
		core.ReplicationControllers().Informer(), apps.ReplicaSets().Informer(), apps.StatefulSets().Informer(),
		core.PersistentVolumeClaims().Informer(), core.PersistentVolumes().Informer(), storage.CSINodes().Informer(), storage.CSIDrivers().Informer(),
	} {
		registration, err := informer.AddEventHandler(handler)
		if err != nil {
			return err
		}
		synced = append(synced, registration.HasSynced)
	}
	factory.Start(ctx.Done())
	cache.WaitForCacheSync(ctx.Done(), synced...) // it fails only when ctx is done
	return nil
}

func (s *scheduler) triggerPass() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// A rejection is the reason that a pod is unschedulable.
type rejection struct {
	pod     kube.Pod
	message string
	first   bool
}

// schedulePending tries every pending pod. It returns the pods that it reserved, singly or by gang,
// and the rejections that have not been reported yet. A decision takes microseconds, so there is no
// backoff queue.
func (s *scheduler) schedulePending() (reserved [][]kube.Pod, rejected []rejection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gangs := map[string]kube.Gang{} // by member
	for _, gang := range s.adapter.Gangs() {
		for _, pod := range gang.Pending {
			gangs[pod.Key] = gang
		}
	}
	waits := func(p kube.Pod) bool { return p.Gated || s.placers[p.SchedulerName] == nil }
	tried := map[types.UID]string{}
	for _, pod := range s.adapter.Pending() {
		unit, ok := gangs[pod.Key] // a gang is tried at the position of its first member
		if !ok {
			unit.Pending = []kube.Pod{pod}
		}
		if _, done := tried[pod.UID]; done || slices.ContainsFunc(unit.Pending, waits) {
			continue
		}
		err := s.reserveUnit(unit)
		for i, pod := range unit.Pending {
			if tried[pod.UID] = ""; err == nil {
				unit.Pending[i], _ = s.adapter.Pod(pod.Key) // now with its node
				continue
			}
			s.adapter.Unreserve(pod)
			if tried[pod.UID] = err.Error(); s.reported[pod.UID] != err.Error() {
				rejected = append(rejected, rejection{pod, err.Error(), s.reported[pod.UID] == ""})
			}
		}
		if err == nil {
			reserved = append(reserved, unit.Pending)
		}
	}
	s.reported = tried
	return reserved, rejected
}

// reserveUnit reserves capacity for a gang, or for the single pod of a unit without a key.
func (s *scheduler) reserveUnit(unit kube.Gang) error {
	for _, pod := range unit.Pending {
		if unmodelled := slices.Concat(unit.Unmodelled, pod.Unmodelled); len(unmodelled) > 0 {
			return fmt.Errorf("snug does not model these constraints of %s: %s", pod.Key, strings.Join(unmodelled, "; "))
		}
	}
	if unit.Key != "" {
		return s.reserveGang(unit)
	}
	pod := unit.Pending[0]
	if pick, ok := s.placers[pod.SchedulerName].Best(pod.Shape); ok {
		return s.adapter.Reserve(pod, pick)
	}
	var why fit.Explanation
	s.adapter.Cluster().Explain(&why, pod.Shape)
	return errors.New(why.String())
}

// reserveGang reserves nodes for a gang's pending members, as close together as possible. Members
// that have a node keep it, so a gang survives a failed bind.
func (s *scheduler) reserveGang(g kube.Gang) error {
	if n := len(g.Bound) + len(g.Pending); n < g.Min {
		return fmt.Errorf("gang %s has %d of its %d pods", g.Key, n, g.Min)
	}
	request, err := s.adapter.ConvertGang(g, kube.GangOptions{Levels: []string{v1.LabelTopologyZone}})
	if err != nil {
		return err
	}
	defer request.Release()
	if len(request.Unmodelled) > 0 {
		return fmt.Errorf("snug does not model these constraints of gang %s: %s", g.Key, strings.Join(request.Unmodelled, "; "))
	}
	var result topology.Result
	err = topology.NewPlacer(s.adapter.Cluster(), request.Fabric).Best(&result, request.Gang)
	if errors.Is(err, fit.ErrNoFit) {
		return fmt.Errorf("gang %s does not fit: %v", g.Key, result.Refusal)
	}
	for _, m := range result.Members {
		err = errors.Join(err, s.adapter.Reserve(request.Pods[m.Part][m.Rank], m.Pick))
	}
	return err
}

// markUnschedulable records an event, and sets the condition PodScheduled=False, which autoscalers
// require before they add nodes. Binding the pod sets it to true.
func (s *scheduler) markUnschedulable(ctx context.Context, r rejection) {
	s.events.Event(podReference(r.pod), v1.EventTypeWarning, "FailedScheduling", r.message)
	condition := applyv1.PodCondition().WithType(v1.PodScheduled).WithStatus(v1.ConditionFalse).
		WithReason(v1.PodReasonUnschedulable).WithMessage(r.message)
	if r.first {
		condition.WithLastTransitionTime(metav1.Now())
	}
	patch, err := json.Marshal(applyv1.Pod(r.pod.Name, r.pod.Namespace).WithUID(r.pod.UID).WithStatus(applyv1.PodStatus().WithConditions(condition)))
	if err == nil {
		_, err = s.client.CoreV1().Pods(r.pod.Namespace).Patch(ctx, r.pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	if err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) {
		s.log.Error("cannot mark a pod unschedulable", "pod", r.pod.Key, "error", err)
		s.retryAfterDelay(func() { delete(s.reported, r.pod.UID) })
	}
}

// retryAfterDelay calls change after a delay, and then triggers a pass.
func (s *scheduler) retryAfterDelay(change func()) {
	time.AfterFunc(backoff, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		change()
		s.triggerPass()
	})
}

func (s *scheduler) bindPod(ctx context.Context, pod kube.Pod) {
	// A cancelled bind request may still take effect, unseen by the next scheduler process.
	request, cancel := context.WithTimeout(context.WithoutCancel(ctx), bindTimeout)
	defer cancel()
	err := s.client.CoreV1().Pods(pod.Namespace).Bind(request, &v1.Binding{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID,
		Target: v1.ObjectReference{Kind: "Node", Name: pod.Node},
	}, metav1.CreateOptions{})
	if err == nil {
		s.log.Info("bound", "pod", pod.Key, "node", pod.Node, "notes", pod.Notes)
		return
	}
	s.events.Eventf(podReference(pod), v1.EventTypeWarning, "FailedScheduling", "binding to %s failed: %v", pod.Node, err)
	// Keeping the reservation during the delay limits the retry rate, and lets the informer report a
	// bind that did succeed.
	s.retryAfterDelay(func() { s.adapter.Unreserve(pod) })
}

func podReference(pod kube.Pod) *v1.ObjectReference {
	return &v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
}
