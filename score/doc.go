// Package score ranks the nodes that a request fits, and picks the best.
//
// A [Scorer] defines the ranking. A [Placer] applies one to a cluster:
//
//	placer, err := score.NewPlacer(cluster, score.MostAllocated(nil), score.Options{})
//	if pick, ok := placer.Best(web); ok {
//		placement, err := cluster.Place("web-1", web, pick)
//	}
//
// In kube-scheduler's terms, [Placer.Best] runs the Filter and Score phases for one pod. Here
// web is a [fit.Shape], a compiled request that all replicas of a workload can share, and a
// placement is a pod that is bound to a node. A shape or node ID is stale once the cluster has
// removed what it refers to.
//
// A placer differs from kube-scheduler's defaults in two ways. It considers every feasible node, as
// with percentageOfNodesToScore: 100, and it breaks ties by node index unless [Options.RandomTies]
// is set.
//
// # Scorers
//
// Scorers that have the name of a Kubernetes plugin or strategy compute exactly its scores:
// [LeastAllocated], [MostAllocated], [RequestedToCapacityRatio], [BalancedAllocation],
// [NodeAffinity], [TaintToleration], [TopologySpread] and [InterPodAffinity]. [Sum] and
// [Scorer.Times] combine scorers, as [DefaultProfile] and [PackingProfile] do. [Func] and
// [Column] add your own.
//
// Two scorers look ahead to a [fragment.Mix], the distribution of expected requests, and choose
// the device together with the node. [LeastStranded] fits the most work on a cluster, with or
// without GPUs; [FGD] is the published policy that it is measured against. [LeastWaste] packs
// without a mix, [GPULinks] prefers well-connected GPUs, [FillDomains] keeps whole racks free,
// and [EndTogether] groups work that ends at similar times.
//
// # Speed
//
// A placer chooses among several search methods, which give the same result. For any sum of
// Kubernetes' scorers and [LeastWaste], it computes an upper bound on every node's points with
// vector instructions, and scores only the few nodes that could win. For a shape that recurs, it
// can cache the scores and rescore only the nodes that changed. Your own scorers are called for
// every feasible node, unless they are marked [Scorer.NodeLocal]. No method allocates once warm,
// that is, once the placer's buffers have grown to the size of the cluster.
//
// # Node groups
//
// An [Expander] chooses which node group an autoscaler should grow.
package score
