MODULES := . bench e2e
SOAK ?= 10m
SEED ?= $(shell date +%s)
VERSION ?= $(shell git describe --tags --always --dirty)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64

.PHONY: help build test lint soak trial bench release

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "%-7s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build and vet every module
	for module in $(MODULES); do go -C $$module build -o /dev/null ./... && go -C $$module vet ./... || exit; done

test: ## Test every module with the race detector
	for module in $(MODULES); do go -C $$module test -race ./... || exit; done

lint: ## Run golangci-lint on every module
	for module in $(MODULES); do (cd $$module && golangci-lint run ./...) || exit; done

soak: ## Simulate new scenarios for SOAK (10m), from SEED
	go test -count=1 -timeout=0 -v -run NewSeeds ./internal/sim -soak $(SOAK) -seed $(SEED)

trial: ## Inject random faults into real processes for SOAK; SEED repeats a run's faults
	SLUICE_SOAK=$(SOAK) SLUICE_SEED=$(SEED) go -C e2e test -count=1 -timeout=0 -v -run '^TestSoak' ./faults

bench: ## Measure Sluice beside its peers
	cd bench && go run .

release: ## Build archives of VERSION for PLATFORMS, with checksums, in dist/
	scripts/release "$(VERSION)" $(PLATFORMS)
