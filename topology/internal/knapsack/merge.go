package knapsack

// mergeFrontiers replaces the top two frontiers, at offsets base and options, with the frontier of
// their sums that fit at least minUnits and satisfy the bounds of level. Among equal sums it keeps
// the one that takes most from the first frontier.
func (s *Solver) mergeFrontiers(base, options, level int, minUnits int64) {
	rows, w, end := s.rows, s.width, len(s.rows)
	bound := s.bound[level][colRegret:s.slotColumn]
	full := s.requiredAmount(level)
	minSum, maxSum := full+1, amount(-1)
	s.work += int64((options-base)/w) * int64((end-options)/w)
	if s.isBudgetExhausted() {
		s.rows = rows[:base]
		return
	}
	for a := base; a < options; a += w {
		first := rows[a+colRegret:][:len(bound)]
	pairs:
		for b := options; b < end; b += w {
			sum := min(addAmounts(rows[a+colAmount], rows[b+colAmount]), full)
			if unitCount(sum) < minUnits {
				break
			}
			for i, v := range rows[b+colRegret:][:len(bound)] {
				if first[i]+v > bound[i] {
					continue pairs
				}
			}
			p := pair{int32(a), int32(b)}
			if old := s.table[sum]; old.b == 0 || s.isCheaper(p, old) {
				s.table[sum] = p
				minSum, maxSum = min(minSum, sum), max(maxSum, sum)
			}
		}
	}

	var last pair
	for sum := maxSum; sum >= minSum; sum-- {
		p := s.table[sum]
		if p.b == 0 {
			continue
		}
		s.table[sum] = pair{}
		if last.b != 0 && !s.isCheaper(p, last) {
			continue
		}
		last = p
		row := s.pushRow()
		a, b := rows[p.a:][:len(row)], rows[p.b:][:len(row)]
		for i := range row {
			row[i] = a[i] + b[i]
		}
		row[colAmount] = sum
		if a[colTrail] != 0 && b[colTrail] != 0 {
			row[colTrail] = s.addLink(int32(a[colTrail]), int32(b[colTrail]))
		}
	}
	s.rows = s.rows[:base+copy(s.rows[base:], s.rows[end:])]
}

// isCheaper reports whether the rows of p together cost less than those of q.
func (s *Solver) isCheaper(p, q pair) bool {
	rows := s.rows
	for i := s.countColumn; i < s.width; i++ {
		x, y := rows[int(p.a)+i]+rows[int(p.b)+i], rows[int(q.a)+i]+rows[int(q.b)+i]
		if x != y {
			return x < y
		}
	}
	return false
}
