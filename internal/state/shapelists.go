package state

import (
	"iter"

	"github.com/snug/snug/internal/containers"
)

// shapeLists holds a doubly linked list of placements for each shape. Only a new inter-pod term
// that matches earlier placements needs them, so they are built then, and are not copied.
type shapeLists struct {
	isBuilt bool
	first   []int32     // by shape
	links   []shapeLink // by placement
}

type shapeLink struct{ next, prev int32 }

func (l *shapeLists) insert(shape int32, p int) {
	containers.Extend(&l.links, p+1, shapeLink{})
	next := l.first[shape]
	if l.first[shape], l.links[p] = int32(p), (shapeLink{next, None}); next != None {
		l.links[next].prev = int32(p)
	}
}

func (l *shapeLists) remove(shape int32, p int) {
	link := l.links[p]
	if link.prev == None {
		l.first[shape] = link.next
	} else {
		l.links[link.prev].next = link.next
	}
	if link.next != None {
		l.links[link.next].prev = link.prev
	}
}

// nodesOfShape yields the node of each placement of a shape.
func (c *Cluster) nodesOfShape(shape int) iter.Seq[int] {
	l, placements := &c.placements.byShape, c.placements.list
	if !l.isBuilt {
		l.isBuilt, l.first, l.links = true, l.first[:0], containers.Zeroed(l.links, len(placements))
		containers.Extend(&l.first, len(c.shapes), None)
		for p := range placements {
			if placements[p].origin != nil {
				l.insert(placements[p].shape, p)
			}
		}
	}
	return func(yield func(int) bool) {
		for p := l.first[shape]; p != None && yield(int(placements[p].node)); {
			p = l.links[p].next
		}
	}
}
