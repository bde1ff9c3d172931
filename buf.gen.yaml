version: v2
plugins:
  - local: bin/tools/protoc-gen-go
    out: proto
    opt: paths=source_relative
  - local: bin/tools/protoc-gen-go-grpc
    out: proto
    opt: paths=source_relative
  - local: bin/tools/protoc-gen-go-vtproto
    out: proto
    opt:
      - paths=source_relative
      - features=size+marshal+unmarshal+unmarshal_unsafe
  # The gateway stands apart from the messages, so that the Go client does not import it.
  - local: bin/tools/protoc-gen-grpc-gateway
    out: internal/httpapi/gateway
    opt:
      - paths=source_relative
      - standalone=true
      - grpc_api_configuration=proto/rollcall/v1/http.yaml
    strategy: all
  - local: bin/tools/protoc-gen-openapiv2
    out: internal/httpapi
    opt:
      - grpc_api_configuration=proto/rollcall/v1/http.yaml
      - openapi_configuration=proto/rollcall/v1/openapi.yaml
      - allow_merge=true
      - merge_file_name=openapi
      - disable_default_errors=true
      - openapi_naming_strategy=simple
    strategy: all
    types:
      - rollcall.v1
