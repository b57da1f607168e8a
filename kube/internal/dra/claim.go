package dra

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// A Claim is an immutable copy of the requests and constraints of a ResourceClaim or a template.
type Claim struct {
	// Key is equal for claims with equal requests and constraints. It is valid in a label key.
	Key string

	requests    []resourcev1.DeviceRequest
	constraints []resourcev1.DeviceConstraint
}

// ReadClaim copies the requests and constraints of in, and applies the API server's defaults.
func ReadClaim(in *resourcev1.DeviceClaim) *Claim {
	spec := (&resourcev1.DeviceClaim{Requests: in.Requests, Constraints: in.Constraints}).DeepCopy()
	for _, request := range spec.Requests {
		if r := request.Exactly; r != nil {
			r.AllocationMode = cmp.Or(r.AllocationMode, resourcev1.DeviceAllocationModeExactCount)
			if r.AllocationMode == resourcev1.DeviceAllocationModeExactCount && r.Count == 0 {
				r.Count = 1
			}
		}
	}
	text, _ := spec.Marshal() // it fails only for a buffer that is too short
	sum := sha256.Sum256(text)
	return &Claim{hex.EncodeToString(sum[:16]), spec.Requests, spec.Constraints}
}

// NewSingleDeviceClaim returns the claim for one device of a class.
func NewSingleDeviceClaim(class string) *Claim {
	return ReadClaim(&resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{{Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: class}}}})
}

// Classes holds the selectors of each DeviceClass.
type Classes map[string][]resourcev1.DeviceSelector

// A RequestSet is a set of a claim's requests, with a bit for each index.
type RequestSet uint64

func (s RequestSet) has(index int) bool { return index >= 64 || s>>index&1 != 0 }

// AllRequests returns the set of c's requests.
func (c *Claim) AllRequests() RequestSet { return 1<<len(c.requests) - 1 }

// Check returns the requests of c that cannot be modelled on any node, and the first reason.
// The error follows the word "as".
func (c *Claim) Check(classes Classes) (unmodelled RequestSet, err error) {
	if len(c.requests) > resourcev1.DeviceRequestsMaxSize {
		return c.AllRequests(), fmt.Errorf("it has more than %d requests", resourcev1.DeviceRequestsMaxSize)
	}
	if slices.ContainsFunc(c.constraints, func(constraint resourcev1.DeviceConstraint) bool { return constraintAttribute(constraint) == "" }) {
		return c.AllRequests(), errors.New("it has a constraint of an unknown kind")
	}
	for i := range c.requests {
		if requestErr := c.checkRequest(&c.requests[i], classes); requestErr != nil {
			unmodelled, err = unmodelled|1<<i, cmp.Or(err, requestErr)
		}
	}
	return unmodelled, err
}

func (c *Claim) checkRequest(request *resourcev1.DeviceRequest, classes Classes) error {
	r := request.Exactly
	if r == nil {
		return errors.New("it has alternatives (firstAvailable)")
	}
	if _, ok := classes[r.DeviceClassName]; !ok {
		return fmt.Errorf("DeviceClass %q is not in the input", r.DeviceClassName)
	}
	switch requestsAll := r.AllocationMode == resourcev1.DeviceAllocationModeAll; {
	case !requestsAll && (r.AllocationMode != resourcev1.DeviceAllocationModeExactCount || r.Count < 1 || r.Count > resourcev1.AllocationResultsMaxSize):
		return fmt.Errorf("request %q is for neither all devices nor 1 to %d", request.Name, resourcev1.AllocationResultsMaxSize)
	case requestsAll && len(c.constraints) > 0:
		return errors.New("it has constraints and requests all devices")
	case isAdmin(r) && len(c.requests)+len(c.constraints) > 1:
		return errors.New("it combines admin access with other requests or constraints")
	case len(r.DerivedAttributes) > 0:
		return errors.New("it has derived attributes")
	}
	return nil
}

func isAdmin(r *resourcev1.ExactDeviceRequest) bool { return ptr.Deref(r.AdminAccess, false) }
