PREFIX ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
MILLRACE_TEST_CACHE ?= $(HOME)/.cache/millrace
export MILLRACE_TEST_CACHE

# One static binary. Only the race detector needs cgo.
export CGO_ENABLED = 0

LINTER_VERSION := v2.12.2
LINTER := $(MILLRACE_TEST_CACHE)/bin/golangci-lint-$(LINTER_VERSION)
NFPM_VERSION := v2.47.0
NFPM := $(MILLRACE_TEST_CACHE)/bin/nfpm-$(NFPM_VERSION)
VULNCHECK_VERSION := v1.11.0
VULNCHECK := $(MILLRACE_TEST_CACHE)/bin/govulncheck-$(VULNCHECK_VERSION)
VULNDB ?= https://vuln.go.dev
STORAGE := ./internal/... ./index/... ./log/... ./protocol/... ./replication/... ./broker/...

.PHONY: build run test fuzz race model torture torture-proof lint install compat bench bench-durable bench-cluster bench-cache bench-groups bench-txn clean

build:
	go build -ldflags "-X main.version=$(VERSION)" -o bin/millrace ./cmd/millrace

# make run ARGS="--listen :9092"
run: build
	exec bin/millrace serve $(ARGS)

# -count=1, because the test cache cannot see the binary that some suites build and run.
# -p 4, because the suites that run processes spend much of their time waiting.
test:
	go test -count=1 -p 4 ./...

# The code for systems other than Linux, run on this one.
.PHONY: portable-test
portable-test:
	go test -count=1 -skip 'EveryChange|MissingSync' -tags portable ./internal/vfs ./index ./log ./protocol ./broker

# The time is for each target.
FUZZTIME ?= 5m
fuzz:
	scripts/fuzz.sh $(FUZZTIME)

# The crash points are left out: they take one step at a time, and half a minute. Simulated histories share nothing.
race:
	CGO_ENABLED=1 go test -count=1 -p 4 -race -skip 'EveryChange|MissingSync|TestHistories' $(STORAGE)

# Needs the right to make a memory control group. ARGS=-lifted shows the broker failing without its limits.
.PHONY: overload
overload:
	go test -count=1 -tags overload -v ./test/overload -args $(ARGS)

# make simulate HISTORIES=50000 ARGS="-from 2000000"
HISTORIES ?= 1000000
.PHONY: simulate
simulate:
	go test -count=1 -v -timeout 0 -run Histories ./replication/sim -histories $(HISTORIES) $(ARGS)
	go test -count=1 -timeout 30m -run Planted ./replication/sim -plant

# Needs root, and the release's commit in the repository.
.PHONY: upgrade-test
upgrade-test:
	go test -count=1 -tags upgrade -parallel 3 -timeout 15m ./test/upgrade

model:
	scripts/check-model.sh

# make torture ARGS="-seed 7 -duration 5m -faults power,pause"
torture:
	go build -o bin/millrace-tortured ./cmd/millrace
	MILLRACE_TEST_BINARY=bin/millrace-tortured go run ./test/torture $(ARGS)

# Passes only if the harness finds the loss in a build that lacks the rule for lost tails.
torture-proof:
	go build -tags unguarded -o bin/millrace-unguarded ./cmd/millrace
	MILLRACE_TEST_BINARY=bin/millrace-unguarded go run ./test/torture -seed 1 -duration 30s -faults last-copy -expect lost

lint: $(LINTER) vulncheck
	@unformatted="$$(gofmt -l .)"; test -z "$$unformatted" || { echo "run gofmt on: $$unformatted"; exit 1; }
	go mod tidy -diff
	go vet -tags compat,dist,upgrade ./...
	go vet -tags portable ./internal/...
	go vet -tags browser ./test/console
	go vet -tags overload ./test/overload
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/millrace
	$(LINTER) run
	$(LINTER) run --build-tags portable ./internal/...
	shellcheck .ci/run scripts/*.sh scripts/package/*.sh
	scripts/lint-clients.sh
	scripts/lint-console.sh

$(LINTER):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINTER_VERSION)
	cp $(@D)/golangci-lint $@

# make vulncheck VULNDB=file:///srv/vulndb
.PHONY: vulncheck
vulncheck: $(VULNCHECK)
	@scripts/lint-vulnerabilities.sh $(VULNCHECK) "$(VULNDB)" ./...

$(VULNCHECK):
	GOBIN=$(@D) go install golang.org/x/vuln/cmd/govulncheck@$(VULNCHECK_VERSION)
	cp $(@D)/govulncheck $@

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/millrace "$(DESTDIR)$(PREFIX)/bin/millrace"

# make dist PLATFORMS=linux/amd64 VERSION=1.2.0 MAINTAINER="NAME <ADDRESS>"
.PHONY: dist dist-test
dist: $(NFPM)
	NFPM="$(NFPM)" VERSION="$(VERSION)" scripts/dist.sh packages

# Builds for this machine, and runs what was built in namespaces of its own. It needs root.
dist-test: PLATFORMS ?= linux/$(shell go env GOHOSTARCH)
dist-test:
	$(MAKE) dist PLATFORMS="$(PLATFORMS)"
	go test -count=1 -tags dist -timeout 20m ./test/dist $(ARGS)

$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
	cp $(@D)/nfpm $@

# MILLRACE_TEST_TARGET=kafka make compat runs the same scenarios against Apache Kafka.
compat:
	scripts/fetch-kafka.sh --apps
	scripts/fetch-clients.sh
	go test -count=1 -tags compat -timeout 15m ./test/compat
	go test -count=1 -tags compat ./test/differential

# These two need Chromium.
.PHONY: console-test bench-console
console-test:
	MILLRACE_TEST_SCREENSHOTS=$(CURDIR)/bin/screenshots go test -count=1 -tags browser ./test/console

# make bench-console ARGS="-nodes 1 -topics 1 -partitions 10000"
bench-console:
	go test -tags browser -run '^$$' -bench Open -benchtime 10x ./test/console -args $(ARGS)

# make bench ARGS=-help
bench:
	@scripts/fetch-kafka.sh
	@scripts/fetch-peers.sh
	@scripts/bench.sh $(ARGS)

bench-durable:
	@scripts/fetch-kafka.sh
	@scripts/bench.sh durable $(ARGS)

bench-cluster:
	@scripts/fetch-kafka.sh
	@scripts/bench.sh cluster $(ARGS)

# make bench-cache ARGS=-targets
bench-cache:
	@scripts/fetch-kafka.sh
	@scripts/bench.sh cache $(ARGS)

bench-groups:
	@scripts/fetch-kafka.sh
	@scripts/bench.sh groups $(ARGS)

bench-txn:
	@scripts/fetch-kafka.sh
	@scripts/bench.sh txn $(ARGS)

clean:
	rm -rf bin dist
