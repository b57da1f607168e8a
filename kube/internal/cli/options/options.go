// Package options defines, parses and validates the flags that kubectl-snug's
// subcommands share.
package options

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/printer"
)

// DumpCommand prints the built-in kinds of object that a complete plan needs.
const DumpCommand = "kubectl get nodes,pods,pdb,ns,svc,deploy,rs,sts,ds,jobs,hpa,pvc,pv,csinodes -A -o json"

// Common holds the flags of every subcommand that reads a cluster.
type Common struct {
	Source     Source
	Connection Connection
	Model      Model
	Scoring    Scoring
	Output     printer.Format

	// PodLabelKeys holds the pod labels to keep even if no selector in the input reads them.
	PodLabelKeys []string
}

// Source selects where objects are read from.
type Source struct {
	Files      []string
	Recursive  bool
	Demo, Live bool
}

// Model holds the flags that determine how objects are interpreted.
type Model struct {
	Devices, GPUDrivers      []string
	KubeVersion, PoolLabel   string
	GangLabel, RequiredLevel string
	Fabric                   []string
}

// AddFlags adds the flags of s to cmd.
func (s *Source) AddFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringArrayVarP(&s.Files, "filename", "f", nil, "read objects from `FILE`, or from a directory's manifests; repeatable (default standard input)")
	f.BoolVarP(&s.Recursive, "recursive", "R", false, "read subdirectories too, as for a must-gather or a support bundle")
	f.BoolVar(&s.Live, "live", false, "read the cluster of the current context, and then any files (the default on a terminal)")
	f.BoolVar(&s.Demo, "demo", false, "run on a generated cluster")
	cmd.MarkFlagsMutuallyExclusive("live", "demo")
}

// AddFlags adds the connection, output and model flags, and --config, to cmd. The flags
// of c.Source and c.Scoring are added separately, because only some subcommands have them.
func (c *Common) AddFlags(cmd *cobra.Command) {
	c.Output = printer.Text
	f, m := cmd.Flags(), &c.Model
	f.SortFlags = false
	c.Connection.addFlags(cmd)
	f.VarP(&c.Output, "output", "o", "text, wide (text with no list truncated) or json")
	f.StringVar(&c.Scoring.ConfigFile, "config", "", "follow the KubeSchedulerConfiguration in `FILE`")
	f.StringVar(&m.KubeVersion, "kube-version", "", "give the scores and messages of Kubernetes `VERSION`, from 1.30 on (default the server's, or the newest kubelet's)")
	f.StringVar(&m.PoolLabel, "pool-label", "", "the node `LABEL` that names pools (default the well-known pool labels, else the instance type)")
	f.StringSliceVar(&m.Devices, "devices", []string{fit.GPU}, "extended `RESOURCES` that count as whole devices")
	f.StringSliceVar(&m.GPUDrivers, "gpu-drivers", nil, "the DRA `DRIVERS` whose devices are GPUs (default those that begin with gpu.)")
	f.StringVar(&m.GangLabel, "gang-label", "", "pods of a namespace that share this `LABEL`'s value are a gang, in addition to the well-known gang labels")
	f.StringSliceVar(&m.Fabric, "fabric", nil, "node `LABELS` that describe the network, widest first, such as zone,block,rack")
	f.StringVar(&m.RequiredLevel, "required-level", "", "a gang that names no level must share one value of this node `LABEL`")
}

// AllowHTML lets the output flag, which [Common.AddFlags] has added to cmd, accept html.
func (c *Common) AllowHTML(cmd *cobra.Command) {
	flag := cmd.Flags().Lookup("output")
	flag.Value, flag.Usage = printer.FormatWithHTML{Format: &c.Output}, "text, wide (text with no list truncated), json or html (one self-contained page)"
}

// AdapterOptions returns the adapter options that the flags specify. It reads the file of --config.
func (c *Common) AdapterOptions() (kube.Options, error) {
	config, err := c.Scoring.buildSchedulerConfig()
	m := &c.Model
	return kube.Options{
		Config: config, Devices: m.Devices, GPUDrivers: m.GPUDrivers, GangLabel: m.GangLabel, GangLevel: m.RequiredLevel,
		PoolLabel: m.PoolLabel, Version: cmp.Or(m.KubeVersion, kube.VersionOfNodes),
	}, err
}

// FabricLevels returns the node labels of the fabric, which include m.RequiredLevel.
func (m *Model) FabricLevels() ([]string, error) {
	switch {
	case m.RequiredLevel == "" || slices.Contains(m.Fabric, m.RequiredLevel):
		return m.Fabric, nil
	case len(m.Fabric) == 0:
		return []string{m.RequiredLevel}, nil
	}
	return nil, fmt.Errorf("--required-level %q is not one of the labels in --fabric", m.RequiredLevel)
}

// Version returns the version of the main module, as the go command recorded it.
func Version() string {
	info, _ := debug.ReadBuildInfo()
	return cmp.Or(cmp.Or(info, new(debug.BuildInfo)).Main.Version, "(devel)")
}

// parseFile returns the result of parse on the file name. Errors include the name.
func parseFile[T any](name string, parse func(io.Reader) (T, error)) (value T, err error) {
	f, err := os.Open(name)
	if err != nil {
		return value, err
	}
	defer f.Close() //nolint:errcheck // the file is read-only
	if value, err = parse(f); err != nil {
		err = fmt.Errorf("%s: %w", name, err)
	}
	return value, err
}
