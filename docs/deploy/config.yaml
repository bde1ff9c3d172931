# /etc/rollcall/config.yaml on ctl-1. On the other hosts, change the first two keys.
node-id: 1
advertise: ctl-1:7400

voters: 1@ctl-1:7400,2@ctl-2:7400,3@ctl-3:7400
listen: ":7400"
http-listen: ":7480"
tls-dir: /etc/rollcall/tls
