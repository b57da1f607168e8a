package topology

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// buildTree turns switches into levels by their height.
func (d *description) buildTree() error {
	parent := slices.Repeat([]int{-1}, len(d.entries))
	for i, e := range d.entries {
		for _, name := range e.switches {
			child, ok := d.index[name]
			if !ok {
				return fmt.Errorf("%s: switch %s is not defined", e.source, name)
			}
			if parent[child] < 0 {
				parent[child] = i
			}
		}
	}
	heights := make([]int, len(d.entries))
	depth := 0
	for i := range d.entries {
		if err := d.computeHeight(i, heights, nil); err != nil {
			return err
		}
		depth = max(depth, heights[i])
	}
	for height := depth; height > 0; height-- {
		name := "tier" + strconv.Itoa(height)
		if height <= 3 {
			name = [...]string{"leaf", "spine", "core"}[height-1]
		}
		d.fabric.levels = append(d.fabric.levels, name)
	}

	// scontrol repeats every node at each switch above it, so leaves are attached first.
	path := make([]pathElement, depth)
	for _, leaves := range []bool{true, false} {
		for i := range d.entries {
			if leaves != (heights[i] == 1) {
				continue
			}
			current := i
			for height := 1; height <= depth; height++ {
				if ancestor := parent[current]; ancestor >= 0 && heights[ancestor] == height {
					current = ancestor
				}
				path[depth-height] = pathElement{d.entries[current].name, depth - heights[current]}
			}
			d.attachNodes(&d.entries[i], path)
		}
	}
	return nil
}

// computeHeight sets the height of switch i, which is 1 for a leaf. The slice above is the path to
// i.
func (d *description) computeHeight(i int, heights, above []int) error {
	if heights[i] > 0 {
		return nil
	}
	e := &d.entries[i]
	if start := slices.Index(above, i); start >= 0 {
		var cycle strings.Builder
		for _, j := range above[start:] {
			cycle.WriteString(d.entries[j].name + " > ")
		}
		return fmt.Errorf("%s: switches form a cycle: %s%s", d.entries[above[len(above)-1]].source, &cycle, e.name)
	}
	if len(above) == MaxLevels {
		return fmt.Errorf("%s: switch %s is in a cycle, or more than %d levels deep", e.source, e.name, MaxLevels)
	}
	height := 1
	above = append(above, i)
	for _, name := range e.switches {
		child := d.index[name]
		if err := d.computeHeight(child, heights, above); err != nil {
			return err
		}
		height = max(height, heights[child]+1)
	}
	if height > MaxLevels {
		return fmt.Errorf("%s: switch %s is more than %d levels high", e.source, e.name, MaxLevels)
	}
	heights[i] = height
	return nil
}

// buildBlocks creates one level for the blocks, and one for each aggregated size.
func (d *description) buildBlocks() error {
	sizes, err := d.blockSizes()
	if err != nil {
		return err
	}
	slices.Reverse(sizes)
	depth := len(sizes)
	for _, size := range sizes[:depth-1] {
		d.fabric.levels = append(d.fabric.levels, "block"+strconv.Itoa(size))
	}
	d.fabric.levels = append(d.fabric.levels, "block")
	path := make([]pathElement, depth)
	for i := range d.entries {
		for level, size := range sizes {
			if blockCount := size / sizes[depth-1]; i%blockCount == 0 {
				path[level] = pathElement{d.entries[i].name, level}
				if last := i + min(blockCount, len(d.entries)-i) - 1; last > i {
					path[level].name += ".." + d.entries[last].name
				}
			}
		}
		d.attachNodes(&d.entries[i], path)
	}
	return nil
}

// maxDefaultAggregation is the maximum number of blocks that Slurm aggregates without BlockSizes.
const maxDefaultAggregation = 16

// blockSizes returns the size in nodes of each level, smallest first.
func (d *description) blockSizes() ([]int, error) {
	if len(d.sizes) == 0 {
		sizes := []int{1}
		if first := slices.IndexFunc(d.entries, func(e entry) bool { return len(e.nodes) > 0 }); first >= 0 {
			sizes[0] = len(d.entries[first].nodes)
		}
		for blockCount := 1; blockCount < min(len(d.entries), maxDefaultAggregation); blockCount *= 2 {
			sizes = append(sizes, sizes[0]*blockCount*2)
		}
		return sizes, nil
	}
	if len(d.sizes) > MaxLevels {
		return nil, fmt.Errorf("%s: more than %d levels", d.sizesSource, MaxLevels)
	}
	if d.sizes[0] < 1 {
		return nil, fmt.Errorf("%s: %d is not a number of nodes", d.sizesSource, d.sizes[0])
	}
	for i, size := range d.sizes[1:] {
		last := d.sizes[i]
		if factor := size / last; size%last != 0 || factor < 2 || factor&(factor-1) != 0 {
			return nil, fmt.Errorf("%s: %d is not %d times 2, 4, 8 or a higher power of two", d.sizesSource, size, last)
		}
	}
	return d.sizes, nil
}
