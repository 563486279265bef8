#!/bin/sh
# Runs Mosquitto and makes it follow its files. It rereads its certificate and
# ACL on SIGHUP, but its CA bundle and listeners only at start.
cd "$(dirname "$0")/.." || exit

at_start() { cat certs/ca.crt config/mosquitto.conf | cksum; }
on_hangup() { cat certs/tls.crt certs/tls.key config/acl | cksum; }

start() {
	started=$(at_start) loaded=$(on_hangup)
	mosquitto -c config/mosquitto.conf &
	broker=$!
}
stop() {
	kill "$broker"
	wait "$broker"
}

trap 'stop; exit' INT TERM
start
while sleep 1 && kill -0 "$broker"; do
	if [ "$(at_start)" != "$started" ]; then
		stop
		start
	elif [ "$(on_hangup)" != "$loaded" ]; then
		loaded=$(on_hangup)
		kill -HUP "$broker"
	fi
done
wait "$broker"
