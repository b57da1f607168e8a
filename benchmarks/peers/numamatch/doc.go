// Package numamatch races snug against NodeResourceTopologyMatch of scheduler-plugins.
package numamatch
