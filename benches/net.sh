#!/bin/bash
# Measures the network back ends side by side, in a namespace that has no way out.
# Usage: benches/net.sh [BINARY]    (default: target/release/safebox)
set -euo pipefail

if [ "${1-}" != --inside ]; then
    here=$(dirname "$0")
    work=$(mktemp -d /var/tmp/safebox-bench-XXXXXX)
    trap 'rm -rf "$work"' EXIT
    install "${1:-$here/../target/release/safebox}" "$work/safebox"
    install "$here/net.py" "$work/net.py"
    user=(--map-current-user --keep-caps)
    [ "$UID" != 0 ] || user=()
    unshare "${user[@]}" --net --mount bash "$0" --inside "$work"
    exit
fi

cd "$2"
PATH=$PWD:/usr/bin:/bin:/usr/sbin:/sbin
ip link set lo up
ip address add 203.0.113.10 dev lo
echo 203.0.113.10 api.test > hosts
mount --bind hosts /etc/hosts
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=api.test \
    -addext subjectAltName=DNS:api.test -addext basicConstraints=CA:false \
    -keyout key.pem -out certificate.pem 2> /dev/null
mkdir -p home/app
mv net.py home/app

user=(--inh-caps=-all --ambient-caps=-all)
if [ "$UID" = 0 ]; then
    mount -t tmpfs none /dev/net
    mknod -m 666 /dev/net/tun c 10 200
    chown -R 54321:54321 .
    user=(--reuid 54321 --regid 54321 --clear-groups)
fi
ulimit -n hard
exec setpriv "${user[@]}" env -i -C home/app PATH="$PATH" HOME="$PWD/home" KEY=benchmark-key \
    SAFEBOX_MEMORY_DIR="$PWD/boxes" SSL_CERT_FILE="$PWD/certificate.pem" python3 net.py
