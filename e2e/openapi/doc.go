// Package openapi holds docs/openapi.yaml against the tasks API.
package openapi
