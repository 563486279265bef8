#!/bin/sh
# Runs Mosquitto and makes it follow its files. It rereads its certificate and
# ACL on SIGHUP, but its CA bundle and listener only at start.
#
# If Mosquitto 2.0 cannot load its ACL on SIGHUP, it opens every topic to every
# client. So it reads only a private copy of its files, which a second Mosquitto
# has started on, and connections can never use up its file descriptors.
cd "$(dirname "$0")/.." || exit
mounted=$PWD
umask 077
private=$(mktemp -d) || exit
live=$private/live next=$private/next

fleet=20000 # two connections for each of 10,000 edges
spare_files=64
ulimit -n "$(ulimit -H -n)"
connections=$(($(ulimit -n) - spare_files))

say() { echo "run.sh: $*" >&2; }
refuse() { say "$*" && false; }
fingerprint() { (cd "$1" && sha256sum config/* certs/* lockouts/boxes 2>&1); }
settings() { grep -c "^[[:space:]]*$1" "$next/broker.conf"; }

# Turns each line "NAME N" of the bridge's list into rules. The cluster's earlier boxes, the users
# NAME and NAME:1 up to NAME:N-1, lose every topic. The user NAME:N gets those of the patterns.
lockout_rules() {
	awk '{ sub(/\r$/, "") }
		FNR == NR { if ($1 == "pattern" && $3 ~ /%u/) patterns[++count] = "topic " $2 " " $3; next }
		!/^[a-z0-9-]+ [0-9][0-9]?[0-9]?$/ { exit 1 }
		{
			for (box = 0; box < $2; box++) print "user " $1 (box ? ":" box : "") "\ntopic deny #"
			print "user " $1 ":" $2
			for (i = 1; i <= count; i++) { rule = patterns[i]; sub(/%u/, $1, rule); print rule }
		}' "$next/config/acl" "$next/lockouts/boxes"
}

# Copies the mounted files to $next, and points the configuration at the copies.
stage() {
	rm -rf "$next" && mkdir -p "$next/config" "$next/certs" "$next/lockouts" &&
		cp -RL config/* "$next/config" && cp -RL certs/* "$next/certs" || return
	[ ! -e lockouts/boxes ] || cp -L lockouts/boxes "$next/lockouts" || return
	staged=$(fingerprint "$next")
	sed -i "1s/^$(printf '\357\273\277')//" "$next/config/mosquitto.conf" "$next/config/acl" &&
		sed "s|$mounted/||" "$next/config/mosquitto.conf" >"$next/broker.conf" || return
	if [ -e "$next/lockouts/boxes" ]; then
		rules=$(lockout_rules) || refuse "each line of lockouts/boxes must be a cluster's name and a number" || return
		# The copy is as read-only as the mounted file.
		chmod u+w "$next/config/acl" && printf '\n%s\n' "$rules" >>"$next/config/acl" || return
	fi

	if [ "$(settings 'acl_file  *config/acl[[:space:]]*$')" != 1 ] || [ "$(settings acl_file)" != 1 ]; then
		refuse "mosquitto.conf must have one acl_file, $mounted/config/acl"
	elif [ "$(settings 'listener ')" != 1 ] || [ "$(settings max_connections)" != 0 ]; then
		refuse "mosquitto.conf must have one listener and no max_connections, which is set from the open-file limit"
	else
		printf '\nmax_connections %d\n' "$connections" >>"$next/broker.conf"
	fi
}

# Starts a Mosquitto on $next that no client can reach. It opens its last
# listener only after it has loaded everything else.
rehearse() (
	cd "$next" || exit
	sed 's/^[[:space:]]*listener .*/listener 0 first.sock/' broker.conf >trial.conf &&
		echo 'listener 0 last.sock' >>trial.conf || exit
	mosquitto -c trial.conf >trial.log 2>&1 &
	until [ -S last.sock ]; do
		kill -0 $! 2>/dev/null || { cat trial.log >&2; exit 1; }
		sleep 0.1
	done
	kill -KILL $!
	wait $! 2>/dev/null
	exit 0
)

start() {
	rm -rf "$live" && mv "$next" "$live" || exit
	(cd "$live" && exec mosquitto -c broker.conf) &
	broker=$!
}
stop() {
	[ -n "$broker" ] && kill "$broker" 2>/dev/null && wait "$broker"
	broker=
}

# Each file is replaced by a rename, so Mosquitto never finds one missing or half written.
reload() {
	mv -f "$next"/certs/* "$live/certs" && mv -f "$next"/config/* "$live/config" && kill -HUP "$broker"
}
needs_restart() {
	! cmp -s "$next/broker.conf" "$live/broker.conf" || ! cmp -s "$next/certs/ca.crt" "$live/certs/ca.crt"
}

broker=
trap 'stop; rm -rf "$private"' EXIT
trap 'exit 0' INT TERM
trap : HUP

[ "$connections" -gt 0 ] || refuse "the open-file limit of $(ulimit -n) leaves no room for connections" || exit
[ "$connections" -ge "$fleet" ] ||
	say "the hard open-file limit allows only $connections connections, and an edge needs two. Raise it to $((fleet + spare_files)) or more."
stage && rehearse || refuse "the broker does not start, because its files cannot be used" || exit
loaded=$staged
start

while sleep 1; kill -0 "$broker" 2>/dev/null; do
	[ "$(fingerprint .)" != "$loaded" ] || continue
	if ! { stage && rehearse; }; then
		say "the changed files cannot be used, so the broker keeps its previous ACL, certificates and settings"
		sleep 5
	elif [ "$(fingerprint .)" != "$staged" ]; then
		continue # they are still being written
	elif needs_restart; then
		stop
		start
		loaded=$staged
	else
		reload || exit
		loaded=$staged
	fi
done
wait "$broker"
