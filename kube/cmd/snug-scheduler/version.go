package main

import (
	"cmp"
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// overrideVersionFlag makes --version print the module versions that the go command recorded.
// Kubernetes' own version is a placeholder unless its release scripts set linker flags.
func overrideVersionFlag(command *cobra.Command) {
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if value := command.Flags().Lookup("version").Value.String(); value != "true" && value != "raw" {
			return run(command, args)
		}
		info, _ := debug.ReadBuildInfo()
		_, err := fmt.Fprintln(command.OutOrStdout(), formatVersion(cmp.Or(info, new(debug.BuildInfo))))
		return err
	}
}

// formatVersion returns a line such as "snug-scheduler 3f2a9c1d04be (Kubernetes v1.38.0)".
// A build in a clone may have no module version, and then shows its commit.
func formatVersion(info *debug.BuildInfo) string {
	version, kubernetesVersion := cmp.Or(info.Main.Version, "(devel)"), "unknown"
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" && version == "(devel)" {
			version = fmt.Sprintf("%.12s", setting.Value)
		}
	}
	for _, module := range info.Deps {
		if module.Path == "k8s.io/kubernetes" {
			kubernetesVersion = module.Version
		}
	}
	return fmt.Sprintf("snug-scheduler %s (Kubernetes %s)", version, kubernetesVersion)
}
