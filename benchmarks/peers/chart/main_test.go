package main

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/traces/replay"
)

func TestChartIsSVGWithEveryPolicyAndTheTitleAsText(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out, "", "", "<script>&", 1))
	var svg struct {
		Text []string `xml:"g>text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(out.String()), &svg))
	require.Contains(t, svg.Text, "<script>&")
	for _, p := range replay.Policies() {
		require.Contains(t, strings.Join(svg.Text, "\n"), p.Name+"  ")
	}
}

func TestCurvesFallAndStayAboveNoWaste(t *testing.T) {
	curves, err := measureCurves(replay.GenerateGPU(100, 1), 2)
	require.NoError(t, err)
	for _, c := range curves {
		for i, p := range c.points[1:] {
			require.LessOrEqual(t, p.Y, c.points[i].Y)
			require.GreaterOrEqual(t, p.Y, max(100-p.X-2, 0), "the last pod may overshoot the load")
		}
	}
	_, err = measureCurves(replay.GenerateCPU(10, 1), 1)
	require.ErrorContains(t, err, "no GPUs")
}
