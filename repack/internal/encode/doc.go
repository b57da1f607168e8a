// Package encode converts a cluster, node types and items to a vector bin packing problem: a
// binpack.Problem in which nodes are bins, shapes are classes of items, and resources are
// dimensions.
//
// Static rules become a mask of sites for each class. Rules that depend on other placements, such
// as devices and topology spread, are checked during the search on a private copy of the cluster.
package encode
