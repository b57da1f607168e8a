// Package peers runs snug beside the systems it is compared with:
// kube-scheduler's plugins and go-gpuallocator. It is a module of its own, so
// that users of snug never download them.
package peers
