package kube

import (
	"fmt"
	"strings"
)

// An Allowance is an override of one default restriction on evictions. It names a boolean
// field of [MobilityOptions], as a command-line flag would.
type Allowance string

// The allowances. More may be added.
const (
	AllowJobs           Allowance = "jobs"
	AllowGangs          Allowance = "gangs"
	AllowLocalStorage   Allowance = "local-storage"
	AllowCustomOwners   Allowance = "custom-owners"
	AllowSystemCritical Allowance = "system-critical"
	AllowDowntime       Allowance = "downtime"
	AllowColocation     Allowance = "colocation"
)

// Allowances returns all the allowances.
func Allowances() []Allowance {
	return []Allowance{AllowJobs, AllowGangs, AllowLocalStorage, AllowCustomOwners, AllowSystemCritical, AllowDowntime, AllowColocation}
}

// Allow sets the field of o that an allowance names. The error for an unknown one
// lists the valid ones.
func (o *MobilityOptions) Allow(allowance Allowance) error {
	if field := o.fieldFor(allowance); field != nil {
		*field = true
		return nil
	}
	var names []string
	for _, known := range Allowances() {
		names = append(names, string(known))
	}
	return fmt.Errorf("allowance %q is unknown: expected one of %s", allowance, strings.Join(names, ", "))
}

func (o *MobilityOptions) fieldFor(allowance Allowance) *bool {
	switch allowance {
	case AllowJobs:
		return &o.Jobs
	case AllowGangs:
		return &o.Gangs
	case AllowLocalStorage:
		return &o.LocalStorage
	case AllowCustomOwners:
		return &o.CustomOwners
	case AllowSystemCritical:
		return &o.SystemCritical
	case AllowDowntime:
		return &o.Downtime
	case AllowColocation:
		return &o.Colocation
	}
	return nil
}
