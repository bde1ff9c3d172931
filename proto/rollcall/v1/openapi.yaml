# What /openapi.json says beyond the routes and messages.
openapiOptions:
  file:
    - file: rollcall/v1/admin.proto
      option:
        info:
          title: Rollcall
          version: v1
          description: Membership, announcements and roles of a distributed system. Any node takes any call.
        responses:
          default:
            description: A refusal or failure.
            schema:
              jsonSchema:
                ref: .rollcall.v1.HttpError
