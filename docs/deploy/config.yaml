# /etc/rollcall/config.yaml on ctl-1. On the other hosts, change the first two keys.
node-id: 1
advertise: ctl-1:7400

voters: 1@ctl-1:7400,2@ctl-2:7400,3@ctl-3:7400
listen: ":7400"
http-listen: ":7480"
tls-ca: /etc/rollcall/tls/ca.crt
tls-cert: /etc/rollcall/tls/tls.crt
tls-key: /etc/rollcall/tls/tls.key
