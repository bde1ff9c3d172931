TOOLS := bin/tools

.PHONY: build dev test lint proto test-prometheus test-dashboard lint-dashboard

build:
	CGO_ENABLED=0 go build -o bin/controller ./cmd/controller

dev: build
	bin/controller dev

test:
	go test ./...

test-prometheus:
	go test -tags tools -count=1 -run Prometheus ./test/tools

test-dashboard:
	go test -tags tools -count=1 -run Dashboard ./test/tools

lint-dashboard:
	cd internal/dashboard && npm ci --ignore-scripts && npm run lint

lint: $(TOOLS)/buf
	go vet ./...
	golangci-lint run
	$(TOOLS)/buf lint

proto: $(TOOLS)/buf
	$(TOOLS)/buf format -w
	$(TOOLS)/buf generate

$(TOOLS)/buf: tools/go.mod
	GOBIN=$(CURDIR)/$(TOOLS) go -C tools install tool
	touch $@
