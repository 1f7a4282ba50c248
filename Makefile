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

# -count=1, because the test cache cannot see the binary that some suites run. -vet=off, because make lint vets.
GO_TEST := go test -count=1 -vet=off
# The tests that stop at every change to a file, one at a time.
CRASH_POINTS := EveryChange|MissingSync

.PHONY: build run test fuzz race model torture torture-proof install compat clean

build:
	go build -ldflags "-X main.version=$(VERSION)" -o bin/millrace ./cmd/millrace

# make run ARGS="--listen :9092"
run: build
	exec bin/millrace serve $(ARGS)

# These suites run the binary that MILLRACE_TEST_BINARY names. If it is not set, one is built first.
BINARY_SUITES := test s3-test overload upgrade-test torture compat pipelines migration-test schema-test console-test
$(BINARY_SUITES): export MILLRACE_TEST_BINARY := $(or $(MILLRACE_TEST_BINARY),$(CURDIR)/bin/millrace-under-test)
$(BINARY_SUITES): $(if $(MILLRACE_TEST_BINARY),,test-binary)

.PHONY: test-binary
test-binary:
	go build -o bin/millrace-under-test ./cmd/millrace

# Many tests mostly wait, so more run at once than there are cores. The slowest packages start first, while the others compile.
test:
	$(GO_TEST) -p 5 -parallel 6 ./test/cluster ./replication ./cmd/... ./broker ./test/... ./backup/... ./...

# Runs the tests of tiered storage against SeaweedFS, where make test has a directory or a fake.
.PHONY: s3-test
s3-test:
	scripts/fetch-seaweedfs.sh
	MILLRACE_TEST_S3=seaweedfs $(GO_TEST) ./internal/objstore/... ./backup/repository
	MILLRACE_TEST_S3=seaweedfs $(GO_TEST) -parallel 6 -run 'Tiered|Remote|StoreInTrouble|AnotherStore' ./broker ./test/cluster

# Runs the code for systems other than Linux on this one: the storage that calls it, and a broker built with it.
.PHONY: portable-test
portable-test:
	go build -tags portable -o bin/millrace-portable ./cmd/millrace
	MILLRACE_TEST_BINARY=$(CURDIR)/bin/millrace-portable \
		$(GO_TEST) -tags portable -skip '$(CRASH_POINTS)' ./test/wire ./log ./index ./protocol ./internal/vfs

# The time is for each target.
FUZZTIME ?= 5m
fuzz:
	scripts/fuzz.sh $(FUZZTIME)

# The race detector has nothing to find in a package that imports none of these, in the crash points or in the simulator.
RACE_PACKAGES ?= ./replication/... ./broker/... ./log/... ./index/... ./protocol/... ./internal/...
CONCURRENT = $(shell go list -f '{{.ImportPath}} {{.Imports}} {{.TestImports}} {{.XTestImports}}' $(RACE_PACKAGES) | \
	awk '/[[ \/](sync|atomic|errgroup|synctest|context|net|unsafe)[] ]/ {print $$1}')
race:
	CGO_ENABLED=1 $(GO_TEST) -p 4 -race -skip '$(CRASH_POINTS)|TestHistories' $(CONCURRENT)

# Needs the right to make a memory control group. ARGS=-lifted shows the broker failing without its limits.
.PHONY: overload
overload:
	$(GO_TEST) -tags overload -v ./test/overload -args $(ARGS)

# make simulate HISTORIES=50000 ARGS="-from 2000000"
HISTORIES ?= 1000000
.PHONY: simulate
simulate:
	$(GO_TEST) -v -timeout 0 -run Histories ./replication/sim -histories $(HISTORIES) $(ARGS)
	$(GO_TEST) -timeout 30m -run Planted ./replication/sim -plant

# Needs root, and the release's commit in the repository.
.PHONY: upgrade-test
upgrade-test:
	$(GO_TEST) -tags upgrade -parallel 3 -timeout 15m ./test/upgrade

model:
	scripts/check-model.sh

# make torture ARGS="-seed 7 -duration 5m -faults power,pause"
torture:
	go run ./test/torture $(ARGS)

# Passes only if the harness finds the faults of a build that lacks the rule for lost tails, and stores a schedule's repeated rounds,
# and the leak in a store that deletes nothing.
torture-proof:
	go build -tags unguarded -o bin/millrace-unguarded ./cmd/millrace
	MILLRACE_TEST_BINARY=bin/millrace-unguarded go run ./test/torture -seed 1 -duration 30s -faults last-copy -expect lost
	MILLRACE_TEST_BINARY=bin/millrace-unguarded go run ./test/torture -seed 1 -duration 30s -faults kill -expect delivered-twice
	go run ./test/torture -seed 1 -duration 15s -faults kill -timeout 20s -store-keeps-deleted -expect leaked-object

.PHONY: lint lint-go lint-other
lint: lint-go lint-other

# The second vet and lint see the files that a tag puts in place of others, and the third the one nested module.
# The build for macOS only has to compile, so it is not optimized.
ALTERNATIVES = $(sort $(dir $(shell grep -rlE --include='*.go' '^//go:build (!linux .. )?(portable|unguarded)' .)))
lint-go: $(LINTER) vulncheck
	@unformatted="$$(gofmt -l .)"; test -z "$$unformatted" || { echo "run gofmt on: $$unformatted"; exit 1; }
	go mod tidy -diff
	go vet -tags browser,compat,dist,overload,pipelines,schemas,upgrade ./...
	go vet -tags portable,unguarded $(ALTERNATIVES)
	go vet -C bench/peer/nats .
	$(LINTER) run
	$(LINTER) run --build-tags portable,unguarded $(ALTERNATIVES)
	cd bench/peer/nats && $(LINTER) run
	GOOS=darwin GOARCH=arm64 go build -gcflags 'all=-N -l -dwarf=false' -ldflags -s -o /dev/null ./cmd/millrace

lint-other:
	shellcheck .ci/run scripts/*.sh scripts/package/*.sh
	scripts/lint-clients.sh
	scripts/lint-console.sh

# Fetches the other clients and their linters, which the targets that need them would otherwise do.
.PHONY: downloads
downloads:
	scripts/fetch-kafka.sh --apps
	scripts/fetch-clients.sh --linters

$(LINTER):
	GOBIN=$(@D) go install -ldflags -s github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINTER_VERSION)
	cp $(@D)/golangci-lint $@

# make vulncheck VULNDB=file:///srv/vulndb
.PHONY: vulncheck
vulncheck: $(VULNCHECK)
	@scripts/lint-vulnerabilities.sh $(VULNCHECK) "$(VULNDB)" ./...

$(VULNCHECK):
	GOBIN=$(@D) go install -ldflags -s golang.org/x/vuln/cmd/govulncheck@$(VULNCHECK_VERSION)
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
	$(GO_TEST) -tags dist -timeout 20m ./test/dist $(ARGS)

$(NFPM):
	GOBIN=$(@D) go install -ldflags -s github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
	cp $(@D)/nfpm $@

# MILLRACE_TEST_TARGET=kafka make compat runs the same scenarios against Apache Kafka. SKIP is a pattern of tests to leave out.
compat:
	scripts/fetch-kafka.sh --apps
	scripts/fetch-clients.sh
	$(GO_TEST) -tags compat -skip '$(SKIP)' -timeout 15m ./test/compat
	$(GO_TEST) -tags compat -skip '$(SKIP)' ./test/differential

# Runs Debezium and Flink while nodes are killed. Needs PostgreSQL's programs, but no running server.
.PHONY: pipelines
pipelines:
	scripts/fetch-kafka.sh --flink --debezium
	$(GO_TEST) -tags compat,pipelines -v -timeout 20m -run 'Debezium|Flink' ./test/compat $(ARGS)

# Moves a Kafka's topics to three nodes under load, and prints how long the producers paused.
.PHONY: migration-test
migration-test:
	scripts/fetch-kafka.sh --oldest
	scripts/fetch-clients.sh
	$(GO_TEST) -tags compat,pipelines -timeout 15m -v -run Migration ./test/compat $(ARGS)

# Runs the schema registry's clients, and compares Avro's verdicts with Java's. No other target installs them, so it lints their drivers too.
.PHONY: schema-test
schema-test:
	scripts/fetch-kafka.sh --avro
	scripts/fetch-clients.sh --schemas
	$(GO_TEST) -tags schemas -v ./test/schemas ./broker/registry/schema/avro $(ARGS)
	scripts/lint-schema-clients.sh

# These two need Chromium, and console-test also needs Firefox (firefox-esr).
.PHONY: console-test bench-console
console-test:
	MILLRACE_TEST_SCREENSHOTS=$(CURDIR)/bin/screenshots $(GO_TEST) -tags browser ./test/console

# make bench-console ARGS="-nodes 1 -topics 1 -partitions 10000"
bench-console:
	go test -tags browser -run '^$$' -bench Open -benchtime 10x ./test/console -args $(ARGS)

# make bench ARGS=-help
.PHONY: bench
bench:
	@scripts/fetch-kafka.sh
	@scripts/fetch-peers.sh nisshi || echo "Nisshi could not be built, so the benchmark will report it as not run" >&2
	@scripts/bench.sh $(ARGS)

.PHONY: bench-compare
bench-compare:
	@scripts/fetch-kafka.sh
	@scripts/fetch-peers.sh
	@scripts/bench.sh compare $(ARGS)

# make bench-cache ARGS=-targets
BENCH_SUITES := $(addprefix bench-,cluster cache groups txn share)
.PHONY: $(BENCH_SUITES)
$(BENCH_SUITES): bench-%:
	@scripts/fetch-kafka.sh
	@scripts/bench.sh $* $(ARGS)

.PHONY: bench-schedule
bench-schedule:
	@scripts/fetch-peers.sh rocketmq
	@scripts/bench.sh schedule $(ARGS)

.PHONY: bench-keys
bench-keys:
	@scripts/bench.sh keys $(ARGS)

.PHONY: bench-mirror
bench-mirror:
	@scripts/fetch-kafka.sh --apps
	@scripts/bench.sh mirror $(ARGS)

.PHONY: bench-tiered
bench-tiered:
	@scripts/fetch-seaweedfs.sh
	@scripts/bench.sh tiered $(ARGS)

.PHONY: bench-schemas
bench-schemas:
	@scripts/bench.sh schemas $(ARGS)

clean:
	rm -rf bin dist
