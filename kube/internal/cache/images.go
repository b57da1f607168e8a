package cache

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
)

// An imageInfo is one name of a container image that some nodes have pulled.
type imageInfo struct {
	name      string
	sizeBytes int64
	nodeCount int
}

// An imageIndex holds the images of all nodes, by name.
type imageIndex map[string]*imageInfo

// imageSize limits an image's size to a value that earns the maximum score and cannot overflow a sum.
func imageSize(image *v1.ContainerImage) int64 { return max(0, min(image.SizeBytes, 1<<50)) }

// imagesEqual reports whether a node's indexed images are the reported ones, which is
// nearly always so from one status report to the next.
func imagesEqual(indexed []*imageInfo, reported []v1.ContainerImage) bool {
	for i := range reported {
		for _, name := range reported[i].Names {
			if len(indexed) == 0 || indexed[0].name != name || indexed[0].nodeCount == 1 && indexed[0].sizeBytes != imageSize(&reported[i]) {
				return false
			}
			indexed = indexed[1:]
		}
	}
	return len(indexed) == 0
}

// replaceImages removes a node's previous images from the index, adds the reported ones, and returns those.
func (index imageIndex) replaceImages(previous []*imageInfo, reported []v1.ContainerImage) (current []*imageInfo) {
	if imagesEqual(previous, reported) {
		return previous
	}
	for _, info := range previous {
		if info.nodeCount--; info.nodeCount == 0 {
			delete(index, info.name)
		}
	}
	for _, image := range reported {
		for _, name := range image.Names {
			info := index[name]
			if info == nil {
				info = &imageInfo{name: name, sizeBytes: imageSize(&image)}
				index[name] = info
			}
			if !slices.Contains(current, info) {
				current = append(current, info)
				info.nodeCount++
			}
		}
	}
	return current
}

// LookupImage returns the size of an image and the number of nodes that have it. Both
// are zero unless node is one of them.
func (c *Cache) LookupImage(node fit.NodeID, name string) (sizeBytes int64, nodeCount int) {
	if info := c.images[name]; info != nil && slices.Contains(c.NodeByID(node).images, info) {
		return info.sizeBytes, info.nodeCount
	}
	return 0, 0
}
