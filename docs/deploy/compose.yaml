# Three voters with TLS on one host. docs/install.md says how to make ./certs.
name: rollcall

x-node: &node
  build:
    context: ../..
    dockerfile: docs/deploy/Dockerfile
  environment:
    ROLLCALL_VOTERS: 1@ctl-1:7400,2@ctl-2:7400,3@ctl-3:7400
  healthcheck:
    test: [CMD, /usr/local/bin/controller, leader, "--bootstrap-servers=127.0.0.1:7400"]
    interval: 10s
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  ctl-1:
    <<: *node
    command: [serve, --node-id=1, "--advertise=ctl-1:7400"]
    ports: ["127.0.0.1:7400:7400", "127.0.0.1:7480:7480"]
    volumes: ["ctl-1:/var/lib/rollcall", "./certs/ctl-1:/etc/rollcall/tls:ro"]
  ctl-2:
    <<: *node
    command: [serve, --node-id=2, "--advertise=ctl-2:7400"]
    ports: ["127.0.0.1:7401:7400", "127.0.0.1:7481:7480"]
    volumes: ["ctl-2:/var/lib/rollcall", "./certs/ctl-2:/etc/rollcall/tls:ro"]
  ctl-3:
    <<: *node
    command: [serve, --node-id=3, "--advertise=ctl-3:7400"]
    ports: ["127.0.0.1:7402:7400", "127.0.0.1:7482:7480"]
    volumes: ["ctl-3:/var/lib/rollcall", "./certs/ctl-3:/etc/rollcall/tls:ro"]

volumes:
  ctl-1:
  ctl-2:
  ctl-3:
