package kubetest

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// MapSizes returns the length of each non-empty map that is reachable from root through
// pointers and struct fields of this module's types, by a path such as "cache.Pods".
func MapSizes(root any) map[string]int {
	sizes, visited := map[string]int{}, map[uintptr]bool{}
	var visit func(path string, value reflect.Value)
	visit = func(path string, value reflect.Value) {
		switch value.Kind() {
		case reflect.Map:
			if value.Len() > 0 {
				sizes[path] = value.Len()
			}
		case reflect.Pointer:
			if !value.IsNil() && !visited[value.Pointer()] {
				visited[value.Pointer()] = true
				visit(path, value.Elem())
			}
		case reflect.Struct:
			if strings.Contains(value.Type().PkgPath(), "/snug/kube") {
				for field, fieldValue := range value.Fields() {
					visit(strings.TrimPrefix(path+"."+field.Name, "."), fieldValue)
				}
			}
		}
	}
	visit("", reflect.ValueOf(root))
	return sizes
}

// boundedMaps are parts of the paths of maps that may outlive all objects: constants,
// configuration, and caches with a size limit.
var boundedMaps = []string{"priorities", "Config", "Versions", "eletions", "placers", "cardTables", "reader"}

// FindLeaks returns the [MapSizes] that should be zero in an adapter that holds no objects.
func FindLeaks(adapter any) map[string]int {
	sizes := MapSizes(adapter)
	maps.DeleteFunc(sizes, func(path string, _ int) bool {
		return slices.ContainsFunc(boundedMaps, func(part string) bool { return strings.Contains(path, part) })
	})
	return sizes
}
