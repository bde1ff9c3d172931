TOOLS := bin/tools
# These tags leave out what a node does not use, and 4 MB of its memory: gRPC's tracing, which keeps the
# linker from dropping any unused method, and net/http's own HTTP/2.
TAGS := grpcnotrace,nethttpomithttp2
build install dist test test-tools jepsen jepsen-mutants acceptance saturation overload wide churn: \
	export GOFLAGS := $(GOFLAGS) -tags=$(TAGS)

.PHONY: build install dev bench test jepsen jepsen-mutants test-tools lint proto check-generated test-grpcurl acceptance saturation test-prometheus test-dashboard lint-dashboard

build:
	CGO_ENABLED=0 go build -o bin/controller ./cmd/controller

install:
	CGO_ENABLED=0 go install ./cmd/controller

dev: build
	bin/controller dev

# One package at a time: several start real clusters, which need the machine to themselves.
# Go's cache of results does not see the controller binary that they build.
test:
	go test -p 1 -count=1 ./...
	go -C test/bench test ./...
	$(MAKE) jepsen RACE=true DURATION=2m

# The fault tests; docs/guarantees.md explains the variables.
JEPSEN = go run ./test/jepsen/cmd/jepsen $(if $(SEED),-seed=$(SEED)) $(if $(DURATION),-duration=$(DURATION))

jepsen:
	$(JEPSEN) -faults='$(FAULTS)' -seeds=$(or $(SEEDS),1) -parallel=$(or $(PARALLEL),1) -race=$(or $(RACE),false) -netns=$(or $(NETNS),false)

jepsen-mutants:
	$(JEPSEN) -mutants='$(or $(MUTANTS),all)'

# The checks that need other programs: Chromium, Prometheus, Node.js, grpcurl and a few more.
test-tools:
	go test -tags tools,$(TAGS) -count=1 ./test/tools

test-grpcurl:
	go test -tags tools -count=1 -run Grpcurl ./test/tools

# Timings of failover, large states and more, on real processes. Each benchmark's comment gives its goal.
ITEMS ?= 1000000
acceptance:
	go test ./test/e2e -run '^$$' -bench Accept -benchtime 1x -timeout 30m -items $(ITEMS)

SATURATION ?= 5m
saturation:
	go test ./test/e2e -run '^$$' -bench Saturation -benchtime 1x -timeout 0 -saturation $(SATURATION)

# Every feature through every interface, as tables. The dashboard's rows need Chromium. It takes
# SIZES=10,5000  SHAPES=even,skewed  TLS=false,true  ONLY='regular expression of features'
.PHONY: wide
wide:
	go test ./test/wide -run '^$$' -bench Wide -benchtime 1x -timeout 30m -only '$(ONLY)' \
		$(if $(SIZES),-sizes $(SIZES)) $(if $(SHAPES),-shapes $(SHAPES)) $(if $(TLS),-tls $(TLS))

# Members, readers and connections come and go; it fails unless what each node uses levels off.
# SPEEDUP=10 finds a small leak sooner, and takes a core.
CHURN ?= 30m
.PHONY: churn
churn:
	go test ./test/churn -run '^$$' -bench Churn -benchtime 1x -timeout 0 -churn $(CHURN) -speedup $(or $(SPEEDUP),1)

# Ten times the load that a cluster serves, 10,000 slow connections, and a fleet's handshakes at once.
# It needs "ulimit -Hn" of 16384 or more.
.PHONY: overload
overload:
	go test ./test/security -run '^$$' -bench . -benchtime 1x

test-prometheus:
	go test -tags tools -count=1 -run Prometheus ./test/tools

test-dashboard:
	go test -tags tools -count=1 -run Dashboard ./test/tools

# Rollcall beside etcd and ZooKeeper; the results go to bin/bench.json and bin/bench.svg. It takes
# ONLY=name,name  SYSTEMS=rollcall,etcd  RUNS=n  PHASE=5s  PROFILE=directory  SCALE=0.1
bench: build
	CGO_ENABLED=0 go -C test/bench build -o ../../bin/etcd go.etcd.io/etcd/server/v3
	CGO_ENABLED=0 go -C test/bench build -o ../../bin/bench .
	bin/bench -only "$(ONLY)" -systems "$(SYSTEMS)" -profile "$(PROFILE)" $(if $(RUNS),-runs "$(RUNS)") $(if $(PHASE),-phase "$(PHASE)") $(if $(SCALE),-scale "$(SCALE)")

lint-dashboard:
	cd internal/dashboard && npm ci --ignore-scripts && npm run lint

lint: $(TOOLS)/buf lint-dashboard
	go vet -tags tools,jepsen,$(TAGS) ./...
	go -C test/bench vet -tags $(TAGS) ./...
	golangci-lint run --build-tags $(TAGS)
	cd test/bench && golangci-lint run --build-tags $(TAGS)
	$(TOOLS)/buf lint

proto: $(TOOLS)/buf
	$(TOOLS)/buf format -w
	$(TOOLS)/buf generate

check-generated: proto
	@test -z "$$(git status --porcelain -- proto internal/httpapi | tee -a /dev/stderr)" || { echo "run make proto, and commit the result" >&2; exit 1; }

$(TOOLS)/buf: tools/go.mod
	GOBIN=$(CURDIR)/$(TOOLS) go -C tools install tool
	touch $@

.PHONY: dist fixtures test-install test-node test-deploy

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
DIST ?= dist

dist:
	mkdir -p "$(DIST)"
	for platform in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} go build -trimpath -o "$(DIST)/controller-$$platform" \
			-ldflags "-s -w -X $$(go list -m)/internal/version.release=$(VERSION)" ./cmd/controller || exit; \
	done
	cd "$(DIST)" && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) $(addprefix controller-,$(PLATFORMS)) > SHA256SUMS

# Writes the fixtures of the present format. Those of a released format must never be made again.
fixtures:
	go test -count=1 -run Fixtures ./test/recovery -write-fixtures

test-install:
	go test -tags tools -count=1 -run Install ./test/tools

test-node:
	go test -tags tools -count=1 -run NodeJS ./test/tools

test-deploy:
	go test -tags tools -count=1 -run Deploy ./test/tools ./test/deploy
