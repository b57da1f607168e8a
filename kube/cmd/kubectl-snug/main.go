// Kubectl-snug reads a cluster or a dump of one, and reports why pods are pending, how
// much capacity is stranded, and which moves would free nodes or make room.
//
//	kubectl snug report --live
//
// Only the subcommands apply and controller change a cluster. --help lists the others.
package main

import (
	"context"
	"os"

	"github.com/snug/snug/kube/internal/cli"
	"github.com/snug/snug/kube/internal/cli/loader"
)

func main() {
	go loader.AdjustMemoryLimit()
	os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
