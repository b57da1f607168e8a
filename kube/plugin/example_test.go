package plugin_test

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube/plugin"
)

// The scheduler calls New once for each profile that enables the plugin, with the
// profile's arguments for it and a handle to itself. An unknown argument is an error.
func ExampleNew() {
	for _, args := range []string{"fillDomains: [example.com/rack]", "fillDomain: [example.com/rack]"} {
		p, err := plugin.New(context.Background(), &runtime.Unknown{Raw: []byte(args)}, nil)
		if err != nil {
			fmt.Println("rejected:", args)
			continue
		}
		fmt.Println(p.Name(), "takes", args)
	}
	// Output:
	// Snug takes fillDomains: [example.com/rack]
	// rejected: fillDomain: [example.com/rack]
}
