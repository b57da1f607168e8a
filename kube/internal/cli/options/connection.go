package options

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
)

// Connection holds kubectl's flags for connecting to a cluster.
type Connection struct {
	flags *genericclioptions.ConfigFlags
}

// addFlags adds all of kubectl's connection flags to cmd. --help shows the three most common.
func (c *Connection) addFlags(cmd *cobra.Command) {
	c.flags = genericclioptions.NewConfigFlags(true)
	flags := pflag.NewFlagSet("connection", pflag.ContinueOnError)
	c.flags.AddFlags(flags)
	flags.VisitAll(func(f *pflag.Flag) {
		f.Hidden = !slices.Contains([]string{"kubeconfig", "context", "namespace"}, f.Name)
	})
	flags.Lookup("kubeconfig").Usage = "connect with the kubeconfig `FILE`; kubectl's other flags, such as --as, work too"
	flags.Lookup("context").Usage = "connect with the kubeconfig's context `NAME`"
	flags.Lookup("namespace").Usage = "the `NAMESPACE` of pods that are named without one; all namespaces are read"
	cmd.Flags().AddFlagSet(flags)
}

// Namespace returns the value of --namespace.
func (c *Connection) Namespace() string { return *c.flags.Namespace }

// SpecifiesCluster reports whether any flag selects a cluster.
func (c *Connection) SpecifiesCluster() bool {
	return *c.flags.KubeConfig+*c.flags.Context+*c.flags.ClusterName+*c.flags.APIServer != ""
}

// RESTConfig returns the client configuration of the selected context, or of the pod's
// service account. If there is neither it fails, where kubectl would try localhost:8080.
func (c *Connection) RESTConfig() (*rest.Config, error) {
	raw, err := c.flags.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return nil, err
	}
	if raw.CurrentContext+*c.flags.Context+*c.flags.ClusterName+*c.flags.APIServer == "" {
		if _, err := rest.InClusterConfig(); err != nil {
			return nil, errors.New("no input, and no current context in a kubeconfig: give --kubeconfig or --context, name a file with -f, or try --demo")
		}
	}
	config, err := c.flags.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.UserAgent, config.WarningHandler = "kubectl-snug/"+Version(), rest.NoWarnings{}
	return config, nil
}
