#!/bin/sh
# Makes the trial network's certificates and tokens. It keeps any that exist, and renews a certificate near its end.
# Usage: first-start.sh HUB "PUSHING_SITES" PULLED_SITE...   in a folder that holds one folder for each site.
set -eu
umask 077
hub=$1 pushing=$2
shift 2

transsmap certs authority "$hub" "$@"
for site in "$hub" "$@"; do
    cp "authority/$site.crt" "$site/secrets/tls.crt"
    cp "authority/$site.key" "$site/secrets/tls.key"
done
for site in "$hub" $pushing "$@"; do
    cp authority/ca.crt "$site/secrets/ca.crt"
done

# token FILE COMMAND...: the file appears only once the token is whole.
token() {
    file=$1
    shift
    [ -s "$file" ] && return
    transsmap "$@" > "$file.new"
    mv "$file.new" "$file"
}
for site in "$@"; do
    token "$hub/secrets/$site.token" agent token "$site/site.toml" "$hub"
done
for site in $pushing; do
    token "$site/secrets/push.token" coordinator token "$hub/coordinator.toml" "$site" --role source
done
token "$hub/secrets/client.token" coordinator token "$hub/coordinator.toml" client --role analyst
