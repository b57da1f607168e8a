package drive_test

import (
	"context"
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/snug/snug/kube/drive"
	"github.com/snug/snug/repack"
)

// consolidate is what a controller would call on a timer.
func consolidate(ctx context.Context, config *rest.Config) error {
	driver, err := drive.New(config, drive.Options{Steps: repack.StepOptions{Control: repack.ControlSteer}})
	if err != nil {
		return err
	}
	plan, err := driver.Plan(ctx)
	if err != nil {
		return err
	}
	result, err := driver.Run(ctx, plan)
	fmt.Printf("freed %d of %d nodes with %d moves\n", len(result.Freed), len(plan.Freed), len(result.Moves))
	for _, d := range result.Degraded {
		fmt.Printf("the replacement of %s is not Ready: %s\n", d.ID, result.Causes[d.ID])
	}
	return err
}

func Example() {
	config, err := rest.InClusterConfig()
	if err == nil {
		err = consolidate(context.Background(), config)
	}
	fmt.Println(err)
}

// Release returns the nodes that earlier runs freed to service, for example before a peak.
func ExampleDriver_Release() {
	config, err := rest.InClusterConfig()
	if err != nil {
		fmt.Println(err)
		return
	}
	driver, err := drive.New(config, drive.Options{})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(driver.Release(context.Background()))
}
