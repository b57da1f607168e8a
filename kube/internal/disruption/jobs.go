package disruption

import (
	"bytes"
	"maps"
	"math"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/snug/snug/kube/internal/object"
)

// A jobPolicy is what an eviction costs a Job. The zero value means nothing.
type jobPolicy struct {
	failsOnEviction bool // a rule of podFailurePolicy would fail the Job or the pod's index

	// If countsEvictions is set, each eviction takes one of remainingRetries.
	countsEvictions  bool
	remainingRetries int
	limitPerIndex    int // backoffLimitPerIndex, or math.MaxInt32
}

const defaultBackoffLimit = 6

// evictionExitCodes are the usual exit codes of an evicted container: that of a program
// which treats SIGTERM as an error, and those of death by SIGKILL and by SIGTERM.
var evictionExitCodes = []int32{1, 137, 143}

// ApplyJob stores or deletes a Job.
func (s *Store) ApplyJob(ref object.Ref, obj *batchv1.Job, event object.EventType) {
	spec := &obj.Spec
	c := s.newController(ref, obj, withoutJobIdentity(spec.Template), nil)
	// Jobs are often created and listed in runs with equal templates, which are then converted once.
	if last := &s.lastJob; last.namespace == ref.Namespace && bytes.Equal(last.template.encoded, c.template.encoded) {
		c.template = last.template
	} else {
		last.namespace, last.template = ref.Namespace, c.template
	}
	c.waitsForDeletion = spec.PodFailurePolicy != nil || ptr.Deref(spec.PodReplacementPolicy, "") == batchv1.Failed
	c.job.limitPerIndex = int(ptr.Deref(spec.BackoffLimitPerIndex, math.MaxInt32))
	c.job.failsOnEviction, c.job.countsEvictions = evaluateFailurePolicy(spec.PodFailurePolicy)
	defaultLimit := int32(defaultBackoffLimit)
	if spec.BackoffLimitPerIndex != nil {
		defaultLimit = math.MaxInt32
	}
	failureCount := int(obj.Status.Failed) + len(ptr.Deref(obj.Status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{}).Failed)
	c.job.remainingRetries = int(ptr.Deref(spec.BackoffLimit, defaultLimit)) - failureCount
	object.Store(s.controllers, ref, c, event)
}

// withoutJobIdentity returns template without the labels that name its Job, unless matchLabelKeys
// could read them.
func withoutJobIdentity(template v1.PodTemplateSpec) *v1.PodTemplateSpec {
	if template.Spec.Affinity == nil && len(template.Spec.TopologySpreadConstraints) == 0 {
		template.Labels = maps.Clone(template.Labels)
		for _, key := range []string{batchv1.JobNameLabel, batchv1.ControllerUidLabel, "job-name", "controller-uid"} {
			delete(template.Labels, key)
		}
	}
	return &template
}

// evaluateFailurePolicy reports whether an eviction may fail a Job or an index at once,
// and whether it may count against the backoff limits. The first rule that matches
// decides. The exit code is not known in advance, so only a rule on the condition
// DisruptionTarget is certain to match and ends the search.
func evaluateFailurePolicy(policy *batchv1.PodFailurePolicy) (mayFail, mayCount bool) {
	if policy == nil {
		return false, true
	}
	for _, rule := range policy.Rules {
		alwaysMatches := slices.ContainsFunc(rule.OnPodConditions, func(c batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
			return c.Type == v1.DisruptionTarget && (c.Status == "" || c.Status == v1.ConditionTrue)
		})
		if !alwaysMatches && !mayMatchEviction(rule.OnExitCodes) {
			continue
		}
		switch rule.Action {
		case batchv1.PodFailurePolicyActionFailJob, batchv1.PodFailurePolicyActionFailIndex:
			return true, true
		case batchv1.PodFailurePolicyActionCount:
			mayCount = true
		}
		if alwaysMatches {
			return false, mayCount
		}
	}
	return false, true
}

// mayMatchEviction reports whether rule, which may be nil, matches one of evictionExitCodes.
func mayMatchEviction(rule *batchv1.PodFailurePolicyOnExitCodesRequirement) bool {
	return rule != nil && slices.ContainsFunc(evictionExitCodes, func(code int32) bool {
		return slices.Contains(rule.Values, code) == (rule.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn)
	})
}

// applyJobPolicy pins the pods of g if their eviction would fail their Job. If the Job has
// fewer retries left than pods, the retries become a budget that never refills.
func (p *Policy) applyJobPolicy(g *groupPolicy) {
	job, pods := g.controller.job, p.workloads[g.eviction.Owner]
	switch {
	case job.failsOnEviction:
		g.addPin("belongs to a Job whose podFailurePolicy would fail it on an eviction")
	case !job.countsEvictions:
	case job.remainingRetries <= 0 || g.eviction.IndexFailureCount >= job.limitPerIndex:
		g.addPin("belongs to a Job with no retry left, which would fail")
	case job.remainingRetries < pods.liveCount+pods.terminatingCount:
		// The Job's status may not count a terminating pod as failed yet.
		name := formatWorkloadName(g.eviction.Owner)
		p.budgets[name] = max(0, job.remainingRetries-pods.terminatingCount)
		g.item.Budgets, g.item.NoReturn = append(slices.Clip(g.item.Budgets), name), true
	}
}
