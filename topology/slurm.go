package topology

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/snug/snug/internal/textio"
)

const maxFileBytes = 16 << 20

// ParseSlurm reads a Slurm topology.conf of switches or of blocks, or the output of "scontrol show
// topology". It builds the fabric as [FromSwitches] or [FromBlocks] does. The block sizes come from
// BlockSizes, or from the BlockSize fields that scontrol prints.
//
// The input may have at most 16 MiB, 1,048,576 names and [MaxLevels] levels. An error names the
// line.
func ParseSlurm(r io.Reader) (*Fabric, error) {
	f, err := parseSlurm(r)
	if err != nil {
		return nil, fmt.Errorf("topology: %w", err)
	}
	return f, nil
}

// A slurmParser reads a topology.conf into a description.
type slurmParser struct {
	description
	sizesLine int // of BlockSizes, or 0
	nameCount int // expanded so far

	// From scontrol's output:
	hasBaseSize             bool // a BlockName line has a BlockSize
	smallestAggregateBlocks int  // the most blocks in an aggregate of the smallest size
	smallestAggregateSize   string
}

func parseSlurm(r io.Reader) (*Fabric, error) {
	text, err := textio.Read(r, maxFileBytes)
	if err != nil {
		return nil, err
	}
	p := slurmParser{description: newDescription("")}
	var joined strings.Builder
	number, first := 0, 1
	for line := range strings.SplitSeq(text+"\n", "\n") {
		number++
		line, _, _ = strings.Cut(line, "#")
		line, continued := strings.CutSuffix(strings.TrimRightFunc(line, unicode.IsSpace), `\`)
		joined.WriteString(line)
		if continued {
			continue
		}
		if err := p.addLine(first, strings.TrimSpace(joined.String())); err != nil {
			return nil, fmt.Errorf("line %d: %w", first, err)
		}
		joined.Reset()
		first = number + 1
	}
	p.inferBaseSize()
	err = p.buildFabric()
	if err == nil && len(p.fabric.nodes) == 0 {
		err = errors.New("no SwitchName or BlockName line lists any Nodes: is this a topology.conf?")
	}
	return p.fabric, err
}

func (p *slurmParser) addLine(number int, line string) error {
	if line == "" {
		return nil
	}
	lower := strings.ToLower(line)
	if strings.Fields(lower)[0] == "include" {
		return errors.New("an Include directive is not supported: replace it with the included file's text")
	}
	if p.isDecoration(lower) {
		p.fabric.addWarning("line %d: skipped %s", number, textio.Quote(line))
		return nil
	}
	fields, err := splitFields(line)
	if err != nil {
		return err
	}
	if sizes, ok := fields["blocksizes"]; ok {
		if p.sizesLine != 0 {
			return fmt.Errorf("BlockSizes was already given on line %d", p.sizesLine)
		}
		p.sizes, p.sizesLine = nil, number
		if err := p.addSizes(number, sizes); err != nil || len(fields) == 1 {
			return err
		}
	}
	// scontrol prints a line for each aggregate of blocks, with its size. Some versions also print
	// the size of each block.
	if size, ok := fields["blocksize"]; ok && p.sizesLine == 0 {
		if err := p.addSizes(number, size); err != nil {
			return err
		}
		slices.Sort(p.sizes)
		p.sizes = slices.Compact(p.sizes)
	}
	if blocks, ok := fields["aggregatedblock"]; ok {
		return p.addAggregate(blocks, fields["blocksize"])
	}
	p.hasBaseSize = p.hasBaseSize || fields["blocksize"] != ""
	return p.addEntry(number, fields)
}

// addAggregate records the number of blocks in an AggregatedBlock line, whose BlockSize field
// size has already been added to p.sizes.
func (p *slurmParser) addAggregate(blocks, size string) error {
	names, err := p.expandNames(blocks)
	if err != nil || size == "" || p.sizesLine != 0 || size != strconv.Itoa(p.sizes[0]) {
		return err
	}
	if size != p.smallestAggregateSize {
		p.smallestAggregateSize, p.smallestAggregateBlocks = size, 0
	}
	p.smallestAggregateBlocks = max(p.smallestAggregateBlocks, len(names))
	return nil
}

// inferBaseSize adds the size of one block if scontrol printed only the sizes of aggregates. An
// aggregate spans a power of two of blocks, but the last one may have fewer.
func (p *slurmParser) inferBaseSize() {
	if p.hasBaseSize || p.sizesLine != 0 || len(p.sizes) == 0 {
		return
	}
	blockCount := 2
	for blockCount < p.smallestAggregateBlocks {
		blockCount *= 2
	}
	p.sizes = slices.Insert(p.sizes, 0, p.sizes[0]/blockCount)
}

func (p *slurmParser) addSizes(number int, list string) error {
	p.sizesSource = fmt.Sprintf("line %d: BlockSizes", number)
	for field := range strings.SplitSeq(list, ",") {
		size, err := strconv.ParseInt(strings.TrimSpace(field), 10, 32)
		if err != nil || size < 1 {
			return fmt.Errorf("BlockSizes: %s is not a number of nodes", textio.Quote(field))
		}
		p.sizes = append(p.sizes, int(size))
		if len(p.sizes) > MaxLevels+1 {
			return fmt.Errorf("BlockSizes: more than %d levels", MaxLevels)
		}
	}
	return p.setKind("block")
}

// isDecoration reports whether a lower-case line is text around a pasted file: a preceding title or
// command, a code fence, or a shell prompt.
func (p *slurmParser) isDecoration(lower string) bool {
	joined := strings.ReplaceAll(strings.Join(strings.Fields(lower), " "), " =", "=")
	for _, word := range []string{"switchname", "blockname", "blocksize", "nodes=", "switches="} {
		if strings.Contains(joined, word) {
			return false
		}
	}
	// The '#' of a root prompt has been stripped as a comment.
	prompt := strings.HasSuffix(lower, "$") || strings.Contains(lower, "@") && strings.ContainsAny(lower, ":]")
	return p.kind == "" || prompt || textio.IsCodeFence(lower)
}

// splitFields reads a line of Key=value fields, and returns them by lower-case key.
func splitFields(line string) (map[string]string, error) {
	fields := map[string]string{}
	for line != "" {
		written, rest, ok := strings.Cut(line, "=")
		written = strings.TrimSpace(written)
		if !ok || strings.ContainsFunc(written, unicode.IsSpace) {
			return nil, fmt.Errorf("expected Key=value, got %s", textio.Quote(line))
		}
		key := strings.ToLower(written)
		switch key {
		case "switchname", "switches", "blockname", "blocksizes", "nodes":
		case "linkspeed":
		case "level", "blockindex", "blocksize", "aggregatedblock": // printed by scontrol
		default:
			return nil, fmt.Errorf("unknown key %s", textio.Quote(written))
		}
		if _, twice := fields[key]; twice {
			return nil, fmt.Errorf("%s is given twice", written)
		}
		fields[key], line = cutValue(rest)
	}
	return fields, nil
}

// cutValue splits s after its first value, which may be quoted, and may have
// spaces beside its commas and inside its brackets.
func cutValue(s string) (value, rest string) {
	s = strings.TrimSpace(s)
	if s != "" && (s[0] == '"' || s[0] == '\'') {
		if value, rest, ok := strings.Cut(s[1:], s[:1]); ok {
			return value, strings.TrimSpace(rest)
		}
	}
	end, open := 0, 0
	for rest = s; rest != ""; {
		n := strings.IndexFunc(rest, unicode.IsSpace)
		if n < 0 {
			n = len(rest)
		}
		word := rest[:n]
		continues := end == 0 || open > 0 || s[end-1] == ',' || word[0] == ','
		if !continues || strings.Contains(word, "=") {
			break
		}
		open += strings.Count(word, "[") - strings.Count(word, "]")
		end, rest = len(s)-len(rest)+n, strings.TrimLeftFunc(rest[n:], unicode.IsSpace)
	}
	return s[:end], rest
}

func (p *slurmParser) setKind(kind string) error {
	if p.kind != "" && p.kind != kind {
		return errors.New("the file mixes switches and blocks: keep one kind")
	}
	p.kind = kind
	return nil
}

func (p *slurmParser) addEntry(number int, fields map[string]string) error {
	_, isSwitch := fields["switchname"]
	_, isBlock := fields["blockname"]
	kind := "switch"
	if isBlock {
		kind = "block"
	}
	switch {
	case isSwitch == isBlock && fields["blocksize"] != "":
		return errors.New("expected BlockSizes, or a BlockName before BlockSize")
	case isSwitch == isBlock:
		return errors.New("expected either SwitchName or BlockName")
	case isBlock && fields["switches"] != "":
		return errors.New("a block has Nodes, not Switches")
	}
	if err := p.setKind(kind); err != nil {
		return err
	}
	e := entry{source: fmt.Sprintf("line %d", number), name: fields[kind+"name"]}
	var err error
	if e.nodes, err = p.expandNames(fields["nodes"]); err != nil {
		return err
	}
	if e.switches, err = p.expandNames(fields["switches"]); err != nil {
		return err
	}
	return p.addDefinition(e)
}

func (p *slurmParser) expandNames(list string) ([]string, error) {
	if list == "(null)" { // scontrol's empty list
		return nil, nil
	}
	names, err := expandHostlist(list, maxNames-p.nameCount)
	p.nameCount += len(names)
	return names, err
}
