// Package plugins implements the scorers that do not depend on a mix of expected requests:
// Kubernetes' scoring plugins, LeastWaste, GPULinks, FillDomains, EndTogether and the adapter
// for a caller's function. Each constructor returns a [framework.Term]. Package score documents
// the scorers and validates their arguments.
package plugins
