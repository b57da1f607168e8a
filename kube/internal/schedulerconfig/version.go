package schedulerconfig

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/object"
)

// A Release is Kubernetes version 1.Minor.Patch.
type Release struct{ Minor, Patch int }

// The range of releases whose scores and messages are modelled.
var oldestRelease, newestRelease = Release{Minor: 30}, Release{Minor: 38}

// Compare returns -1, 0 or +1 if r is older than, equal to or newer than other.
func (r Release) Compare(other Release) int {
	return cmp.Or(cmp.Compare(r.Minor, other.Minor), cmp.Compare(r.Patch, other.Patch))
}

// Before reports whether r is older than other.
func (r Release) Before(other Release) bool { return r.Compare(other) < 0 }

func (r Release) String() string { return "1." + strconv.Itoa(r.Minor) }

// ParseRelease parses a version such as "1.34", "v1.34.3" or "v1.34.3-eks-5308cf7".
func ParseRelease(text string) (Release, bool) {
	text = strings.TrimLeft(strings.TrimSpace(text), "vV")
	if i := strings.IndexAny(text, "-+"); i >= 0 {
		text = text[:i]
	}
	text, majorOK := strings.CutPrefix(text, "1.")
	minorText, patchText, hasPatch := strings.Cut(text, ".")
	minor, minorOK := object.ParseCount(minorText)
	patch, patchOK := object.ParseCount(patchText)
	if !majorOK || !minorOK || hasPatch && !patchOK {
		return Release{}, false
	}
	return Release{minor, patch}, true
}

// A VersionTracker holds the Kubernetes release to model, and a [Config] with the
// scorers of that release. The release is fixed, or follows the newest kubelet.
type VersionTracker struct {
	release        Release
	config         *Config
	configsByMinor map[int]*Config

	followKubelets bool
	kubeletCounts  map[Release]int
}

// NewVersionTracker returns a tracker for config. version is the release to model. If it is
// empty, the tracker follows the newest kubelet, and models the newest release while there is none.
func NewVersionTracker(config *Config, version string) (*VersionTracker, error) {
	release, followKubelets := newestRelease, version == ""
	if !followKubelets {
		var ok bool
		if release, ok = ParseRelease(version); !ok || release.Minor < oldestRelease.Minor || release.Minor > newestRelease.Minor {
			return nil, fmt.Errorf("version is %q, expected a Kubernetes version from %v to %v", version, oldestRelease, newestRelease)
		}
	}
	t := &VersionTracker{
		config: config, configsByMinor: map[int]*Config{config.fallback.minorVersion: config},
		followKubelets: followKubelets, kubeletCounts: map[Release]int{},
	}
	t.setRelease(release)
	return t, nil
}

// Release returns the release that is modelled now.
func (t *VersionTracker) Release() Release { return t.release }

// Config returns the configuration with the scorers of [VersionTracker.Release].
func (t *VersionTracker) Config() *Config { return t.config }

// ReplaceKubelet records that a node's kubelet has changed from previous to current.
// The zero Release means that the node does not exist or states no version.
func (t *VersionTracker) ReplaceKubelet(previous, current Release) {
	if !t.followKubelets || previous == current {
		return
	}
	collections.AddCount(t.kubeletCounts, previous, -1)
	collections.AddCount(t.kubeletCounts, current, +1)
	delete(t.kubeletCounts, Release{})
	newest := newestRelease
	if len(t.kubeletCounts) > 0 {
		newest = slices.MaxFunc(slices.Collect(maps.Keys(t.kubeletCounts)), Release.Compare)
	}
	newest.Minor = min(max(newest.Minor, oldestRelease.Minor), newestRelease.Minor)
	t.setRelease(newest)
}

func (t *VersionTracker) setRelease(release Release) {
	if t.configsByMinor[release.Minor] == nil {
		t.configsByMinor[release.Minor] = t.config.withMinorVersion(release.Minor)
	}
	t.release, t.config = release, t.configsByMinor[release.Minor]
}

// Warnings returns a warning if the release follows kubelets outside the modelled range.
func (t *VersionTracker) Warnings() []string {
	for release := range t.kubeletCounts {
		if release.Minor < oldestRelease.Minor && t.release.Minor == oldestRelease.Minor || release.Minor > newestRelease.Minor {
			return []string{fmt.Sprintf("some nodes run a version of Kubernetes outside %v to %v: the results are those of %v", oldestRelease, newestRelease, t.release)}
		}
	}
	return nil
}

// withMinorVersion returns a copy of c with the scorers of Kubernetes 1.minor.
func (c *Config) withMinorVersion(minor int) *Config {
	versioned := &Config{}
	for _, profile := range c.profiles {
		versioned.profiles = append(versioned.profiles, profile.withMinorVersion(minor))
	}
	fallback, _ := versioned.Profile(c.fallback.name)
	versioned.fallback = cmp.Or(fallback, c.fallback.withMinorVersion(minor))
	return versioned
}

func (p *Profile) withMinorVersion(minor int) *Profile {
	versioned := *p
	versioned.minorVersion = minor
	versioned.setScorer()
	return &versioned
}
