version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # The services are called Cluster, Members and Admin.
    - SERVICE_SUFFIX
    # GetMember and its like answer with the record itself.
    - RPC_RESPONSE_STANDARD_NAME
    - RPC_REQUEST_RESPONSE_UNIQUE
