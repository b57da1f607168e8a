package karpenter

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/test/v1alpha1"
)

const poolName = "default"

var nodeClass = &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: "TestNodeClass", Name: poolName}

// A karpenterCluster runs Karpenter's scheduler and consolidation methods with their default
// options, and applies each decision at once. It is also their cloud provider and event recorder.
type karpenterCluster struct {
	cloudprovider.CloudProvider // nil: the methods that launch machines are never called

	tb          testing.TB
	ctx         context.Context
	catalog     []*instanceType
	offered     []*cloudprovider.InstanceType
	nodes       map[string]*node
	deployments map[string]*deployment
	launchCount int

	api         *cachedClient
	clock       *clocktesting.FakeClock
	state       *state.Cluster
	provisioner *provisioning.Provisioner
}

func (k *karpenterCluster) GetInstanceTypes(context.Context, *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	return slices.Clone(k.offered), nil
}

func (*karpenterCluster) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&v1alpha1.TestNodeClass{}}
}
func (*karpenterCluster) RepairPolicies() []cloudprovider.RepairPolicy { return nil }
func (*karpenterCluster) Name() string                                 { return "benchmark" }
func (*karpenterCluster) Publish(...events.Event)                      {}

// Validate accepts a consolidation command without Karpenter's delay, since nothing else changes the cluster.
func (*karpenterCluster) Validate(_ context.Context, c disruption.Command, _ time.Duration) (disruption.Command, error) {
	return c, nil
}

// A cachedClient serves nodes and pods from maps, as an informer would. The fake client alone
// encodes each object as JSON, which would be charged to Karpenter.
type cachedClient struct {
	client.Client
	nodes     map[string]*v1.Node
	pods      map[string]*v1.Pod
	instances map[string]*node // the index of pods by node
}

func (c *cachedClient) Get(ctx context.Context, key client.ObjectKey, dst client.Object, opts ...client.GetOption) error {
	if n, isNode := dst.(*v1.Node); isNode && c.nodes[key.Name] != nil {
		c.nodes[key.Name].DeepCopyInto(n)
		return nil
	}
	return c.Client.Get(ctx, key, dst, opts...)
}

func (c *cachedClient) List(ctx context.Context, dst client.ObjectList, opts ...client.ListOption) error {
	list, isPodList := dst.(*v1.PodList)
	if !isPodList {
		return c.Client.List(ctx, dst, opts...)
	}
	query, names := new(client.ListOptions).ApplyOptions(opts), maps.Keys(c.pods)
	if query.FieldSelector != nil {
		nodeName, _ := query.FieldSelector.RequiresExactMatch("spec.nodeName")
		names = maps.Keys(cmp.Or(c.instances[nodeName], new(node)).pods)
	}
	list.Items = nil
	for name := range names {
		if pod := c.pods[name]; pod != nil && (query.LabelSelector == nil || query.LabelSelector.Matches(labels.Set(pod.Labels))) {
			list.Items = append(list.Items, *pod.DeepCopy())
		}
	}
	return nil
}

func buildAllocatable(typ *instanceType) v1.ResourceList {
	list := buildResourceList(typ.milliCPU, typ.memory)
	list[v1.ResourcePods] = *resource.NewQuantity(typ.pods, resource.DecimalSI)
	return list
}

func buildInstanceType(typ *instanceType) *cloudprovider.InstanceType {
	buildRequirements := func(zones ...string) scheduling.Requirements {
		return scheduling.NewRequirements(scheduling.NewRequirement(v1.LabelTopologyZone, v1.NodeSelectorOpIn, zones...),
			scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, v1.NodeSelectorOpIn, karpv1.CapacityTypeOnDemand))
	}
	offered := &cloudprovider.InstanceType{Name: typ.name, Capacity: buildAllocatable(typ), Overhead: new(cloudprovider.InstanceTypeOverhead), Requirements: buildRequirements(zones...)}
	offered.Requirements.Add(scheduling.NewRequirement(v1.LabelInstanceTypeStable, v1.NodeSelectorOpIn, typ.name))
	for _, zone := range zones {
		offered.Offerings = append(offered.Offerings, &cloudprovider.Offering{Requirements: buildRequirements(zone), Price: typ.price, Available: true, Compatible: true})
	}
	return offered
}

func buildPod(name string, d *deployment, nodeName string) *v1.Pod {
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": d.name}}
	pod := &v1.Pod{Status: v1.PodStatus{Phase: v1.PodRunning}}
	pod.ObjectMeta = metav1.ObjectMeta{Name: name, Namespace: "default", UID: types.UID(name), Labels: selector.MatchLabels,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: d.name, Controller: new(true)}}}
	pod.Spec = v1.PodSpec{NodeName: nodeName, Containers: []v1.Container{{Resources: v1.ResourceRequirements{Requests: buildResourceList(d.milliCPU, d.memory)}}}}
	if nodeName == "" {
		pod.Status.Phase = v1.PodPending
	}
	if d.spreadsOverZones {
		pod.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{LabelSelector: selector, TopologyKey: v1.LabelTopologyZone, MaxSkew: 1, WhenUnsatisfiable: v1.DoNotSchedule}}
	}
	if d.isOnePerNode {
		terms := []v1.PodAffinityTerm{{LabelSelector: selector, TopologyKey: v1.LabelHostname}}
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
	}
	return pod
}

func newKarpenterCluster(tb testing.TB, catalog []*instanceType, nodes map[string]*node) autoscaler {
	log.SetLogger(logr.Discard())
	var defaults options.Options
	flags := &options.FlagSet{FlagSet: flag.NewFlagSet("", flag.ContinueOnError)}
	defaults.AddFlags(flags)
	requireNoError(tb, defaults.Parse(flags))
	k := &karpenterCluster{tb: tb, ctx: defaults.ToContext(tb.Context()), catalog: catalog, nodes: nodes, deployments: map[string]*deployment{}, launchCount: len(nodes),
		api: &cachedClient{fake.NewFakeClient(), map[string]*v1.Node{}, map[string]*v1.Pod{}, nodes}, clock: clocktesting.NewFakeClock(time.Now())}
	for _, typ := range catalog {
		k.offered = append(k.offered, buildInstanceType(typ))
	}

	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: poolName, UID: poolName}}
	pool.Spec.Template.Spec.NodeClassRef = nodeClass
	pool.Spec.Disruption = karpv1.Disruption{ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized,
		ConsolidateAfter: karpv1.MustParseNillableDuration("0s"), Budgets: []karpv1.Budget{{Nodes: "10%"}}}
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeValidationSucceeded)
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
	pool.StatusConditions().SetTrue(status.ConditionReady)
	requireNoError(tb, k.api.Create(k.ctx, pool))

	k.state = state.NewCluster(k.clock, k.api, k)
	k.provisioner = provisioning.NewProvisioner(k.api, k, k, k.state, k.clock, nil, nil, nil)
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		k.registerNode(name)
		for pod, d := range nodes[name].pods {
			k.deployments[d.name] = d
			k.bindPods([]*v1.Pod{buildPod(pod, d, "")}, name)
		}
	}
	return k
}

// registerNode reports k.nodes[name] to Karpenter as a ready node with its NodeClaim.
func (k *karpenterCluster) registerNode(name string) {
	n := k.nodes[name]
	meta := metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: buildNodeSpec(name, *n).Labels}
	maps.Copy(meta.Labels, map[string]string{karpv1.NodePoolLabelKey: poolName, karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand,
		karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true"})
	allocatable := buildAllocatable(n.typ)
	claim := &karpv1.NodeClaim{ObjectMeta: *meta.DeepCopy(), Spec: karpv1.NodeClaimSpec{NodeClassRef: nodeClass},
		Status: karpv1.NodeClaimStatus{NodeName: name, ProviderID: name, Capacity: allocatable, Allocatable: allocatable}}
	for _, condition := range []string{karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized, karpv1.ConditionTypeConsolidatable} {
		claim.StatusConditions().SetTrue(condition)
	}
	k.state.UpdateNodeClaim(claim)
	k.api.nodes[name] = &v1.Node{ObjectMeta: meta, Spec: v1.NodeSpec{ProviderID: name},
		Status: v1.NodeStatus{Capacity: allocatable, Allocatable: allocatable, Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}}}
	requireNoError(k.tb, k.state.UpdateNode(k.ctx, k.api.nodes[name]))
}

func (k *karpenterCluster) bindPods(pods []*v1.Pod, nodeName string) {
	for _, pod := range pods {
		if old := k.api.pods[pod.Name]; old != nil {
			delete(k.nodes[old.Spec.NodeName].pods, pod.Name)
			k.state.DeletePod(client.ObjectKeyFromObject(old))
		}
		d := k.deployments[pod.Labels["app"]]
		k.nodes[nodeName].pods[pod.Name], k.api.pods[pod.Name] = d, buildPod(pod.Name, d, nodeName)
		requireNoError(k.tb, k.state.UpdatePod(k.ctx, k.api.pods[pod.Name]))
	}
}

// applyResults launches the cheapest type for each NodeClaim, binds the pods and returns their number.
func (k *karpenterCluster) applyResults(results scheduler.Results) (podCount int) {
	for _, existing := range results.ExistingNodes {
		k.bindPods(existing.Pods, existing.Name())
		podCount += len(existing.Pods)
	}
	for _, claim := range results.NewNodeClaims {
		k.launchCount++
		name, offered := fmt.Sprint("node-", k.launchCount), claim.InstanceTypeOptions.OrderByPrice(claim.Requirements)[0]
		offerings := offered.Offerings.Compatible(claim.Requirements)
		typ := k.catalog[slices.IndexFunc(k.catalog, func(t *instanceType) bool { return t.name == offered.Name })]
		k.nodes[name] = &node{typ, offerings[k.launchCount%len(offerings)].Zone(), map[string]*deployment{}}
		k.registerNode(name)
		k.bindPods(claim.Pods, name)
		podCount += len(claim.Pods)
	}
	return podCount
}

func (k *karpenterCluster) provisionPods(deployments []*deployment) {
	var pending []*v1.Pod
	for _, d := range deployments {
		k.deployments[d.name] = d
		for replica := range d.replicas {
			pending = append(pending, buildPod(fmt.Sprint(d.name, "-", replica), d, ""))
		}
	}
	solver, err := k.provisioner.NewScheduler(k.ctx, pending, k.state.DeepCopyNodes().Active(), nil,
		scheduler.NumConcurrentReconciles(1), scheduler.MinValuesPolicy(options.FromContext(k.ctx).MinValuesPolicy))
	requireNoError(k.tb, err)
	results, err := solver.Solve(k.ctx, pending)
	requireNoError(k.tb, err)
	k.applyResults(results.TruncateInstanceTypes(k.ctx, scheduler.MaxInstanceTypes))
}

// consolidateNodes runs Karpenter's three methods in the order of its controller, starting again
// after each that acts, until none does.
func (k *karpenterCluster) consolidateNodes() (moveCount int) {
	queue := disruption.NewQueue(k.api, k, k.state, k.clock, k.provisioner, nil)
	shared, validator := disruption.MakeConsolidation(k.clock, k.state, k.api, k.provisioner, k, k, queue), disruption.WithValidator(k)
	runMethod := func(method disruption.Method) (hasActed bool) {
		candidates, totals, err := disruption.GetCandidatesWithTotals(k.ctx, k.state, k.api, k, k.clock, k, method.ShouldDisrupt, method.Class(), queue, nil)
		requireNoError(k.tb, err)
		if len(candidates) == 0 {
			return false
		}
		if setter, ok := method.(disruption.NodePoolTotalsSetter); ok {
			setter.SetNodePoolTotals(totals)
		}
		budgets, err := disruption.BuildDisruptionBudgetMapping(k.ctx, k.state, k.clock, k.api, k, k, method.Reason())
		requireNoError(k.tb, err)
		commands, err := method.ComputeCommands(k.ctx, budgets, candidates...)
		requireNoError(k.tb, err)
		for _, command := range commands {
			moveCount += k.applyResults(command.Results)
			for _, candidate := range command.Candidates {
				hasActed = true
				delete(k.nodes, candidate.Name())
				delete(k.api.nodes, candidate.Name())
				k.state.DeleteNode(candidate.Name())
				k.state.DeleteNodeClaim(candidate.Name())
			}
		}
		return hasActed
	}
	methods := []disruption.Method{disruption.NewEmptiness(shared, validator),
		disruption.NewMultiNodeConsolidation(shared, validator), disruption.NewSingleNodeConsolidation(shared, validator)}
	for slices.ContainsFunc(methods, runMethod) {
		k.clock.Step(time.Minute)
		k.state.MarkUnconsolidated()
	}
	return moveCount
}
