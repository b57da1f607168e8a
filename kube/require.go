//go:build require

package kube

// This file is never built. Its import keeps a recent google.golang.org/genproto in
// go.mod. Without that, gopter's requirements select one from 2021, which still holds
// packages that CEL now gets from genproto/googleapis/api, and "go mod tidy" fails
// with an ambiguous import in every module that depends on this one.
import _ "google.golang.org/genproto/protobuf/field_mask"
