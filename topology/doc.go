// Package topology places gangs, jobs whose members must all run at once, as
// close together as the network allows.
//
// A [Fabric] says which zone, block or rack each node is in. It comes from node
// labels ([FromLabels]), from Slurm's topology.conf ([ParseSlurm]) or from data
// ([FromSwitches], [FromBlocks]). Each of those groupings is a level, each group
// is a domain, and the last level is the node itself.
//
// A [Placer] applies a fabric to a cluster and places one [Gang] at a time:
//
//	placer := topology.NewPlacer(cluster, fabric)
//	gang := topology.Gang{Parts: []topology.Part{{Shape: worker, Count: 8}}, Required: "rack"}
//	var result topology.Result
//	if err := placer.Best(&result, gang); errors.Is(err, fit.ErrNoFit) {
//		fmt.Println(result.Refusal) // the best rack (r7) holds 6 of 8
//	}
//	for _, m := range result.Members {
//		cluster.Place("", gang.Parts[m.Part].Shape, m.Pick)
//	}
//
// A gang may have several parts with different requests, segments that each stay
// in one domain, and running members, near which failed ones are replaced. Every
// rule of package fit applies, including between members of the gang.
//
// For a gang of one shape the result is optimal: the fewest domains on each level
// in turn, from the widest, and then the tightest fit. Other gangs get a search
// with a work budget, whose results are always valid, and marked when they are not
// proven to be the best.
package topology
