module github.com/snug/snug

go 1.27.0

require (
	github.com/google/btree v1.1.3
	github.com/leanovate/gopter v0.2.11
	github.com/stretchr/testify v1.12.1
	go.yaml.in/yaml/v3 v3.0.6
	golang.org/x/exp v0.0.0-20261211212107-2c960c75c82f
	golang.org/x/sys v0.51.0
)
