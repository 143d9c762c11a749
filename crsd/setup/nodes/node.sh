# All that setup does on a node: `sh node.sh VERB ARGUMENT...`. It needs nothing of crsd's there.
# A secret comes only on the standard input. Each verb can be cut off, and given again.
set -eu
umask 022
export LC_ALL=C DEBIAN_FRONTEND=noninteractive PATH="$PATH:/usr/sbin:/sbin"

tell() { printf 'fact\t%s\t%s\n' "$1" "$2"; }
tell_each() { while read -r value; do [ -z "$value" ] || tell "$1" "$value"; done; }
fail() { printf '%s\n' "$*" >&2; exit 1; }
is_installed() { [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }
uuid_at() { timeout 20 virsh -c "$1" capabilities </dev/null | sed -n 's|^ *<uuid>\(.*\)</uuid>|\1|p' | head -n 1; }

# files FOLDER: what is in it, without any secret.
do_files() {
    [ -d "$1" ] || return 0
    # A line break in a name would pass for a further fact. No file of setup's has one.
    find -L "$1" -name '*[[:cntrl:]]*' -prune -o -type f -printf '%m %p\n' | while IFS= read -r found; do
        file=${found#* }
        content=$(case $file in
            */setup/private/*) ;;
            *.key) openssl pkey -pubout -passin pass: -in "$file" 2>/dev/null || true ;;
            */proxmox-token) sed -n 's/^\([^=]*![^=]*\)=.*/\1/p' "$file" | tr -d '\n' ;;
            *.crt | */crl.pem | */acl | */mosquitto.conf | */etcd.env | */crsd.toml | */roster.json) cat "$file" ;;
        esac | base64 -w 0)
        tell file "$(printf '%s\t%s\t%s' "${found%% *}" "$content" "$file")"
    done
}

# look FOLDER STALE VERSION UNITS PACKAGES OTHER_UNITS
do_look() {
    tell name "$(uname -n | cut -d . -f 1)"
    tell user "$(id -u)"
    [ "$(id -u)" = 0 ] && [ -d /run/systemd/system ] || return 0
    tell systemd yes
    tell clock "$(date +%s)"
    tell addresses "$(hostname -I 2>/dev/null)"
    tell system "$(. /etc/os-release && echo "$ID ${VERSION_ID-}") $(dpkg --print-architecture 2>/dev/null)"
    tell free "$(df -B 1 --output=avail /usr /var | tail -n +2 | sort -n | head -n 1)"
    cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | sed -n 's/^ *[0-9]*: [0-9A-F]*:\([0-9A-F]*\) [^ ]* 0A .*/\1/p' |
        tell_each port
    do_files "$1"
    if is_installed crsd; then
        version=$(dpkg-query -W -f '${Version}' crsd)
        tell version "$version"
        tell build "$(dpkg-query --control-show crsd md5sums | sha256sum | cut -c 1-16)"
        if dpkg --compare-versions "$version" gt-nl "$3"; then tell newer yes; fi
    fi
    for unit in $4; do
        if systemctl -q is-enabled "$unit" 2>/dev/null; then tell enabled "$unit"; fi
        if systemctl -q is-active "$unit"; then tell active "$unit"; fi
        if [ -e "$2/$unit" ]; then tell stale "$unit"; fi
    done
    for package in $5; do
        if is_installed "$package"; then tell package "$package"; fi
    done
    for unit in $6; do
        if [ "$(systemctl show --value -p LoadState "$unit")" != not-found ]; then tell other_unit "$unit"; fi
    done
    if [ -d /etc/pve ]; then
        tell proxmox yes
    elif command -v virsh >/dev/null; then
        tell libvirt_uuid "$(uuid_at qemu:///system 2>/dev/null)"
        host=$(sed -n 's/^ *migration_host *= *"\[\{0,1\}\([^]"]*\).*/\1/p' /etc/libvirt/qemu.conf 2>/dev/null || true)
        tell migration_host "${host:-$(timeout 20 virsh -c qemu:///system hostname </dev/null 2>/dev/null)}"
        # These files are there even while libvirtd is not.
        for file in /run/libvirt/qemu/*.xml; do
            if [ -e "$file" ]; then tell guest "$(basename "$file" .xml)"; fi
        done
    fi
}

# resolve HOST
do_resolve() { getent ahosts "$1" >/dev/null || fail "cannot resolve the name $1"; }

# peer URI: the UUID of the libvirtd there.
do_peer() { uuid_at "$1" | grep .; }

# agents_peer URI: whether the agent's user gets there too.
do_agents_peer() { timeout 20 runuser -u crsd -- virsh -c "$1" version </dev/null >/dev/null; }

# doctor: its status tells only whether it has found an error.
do_doctor() { crsd doctor --json </dev/null || true; }

# mark FILE...: makes empty files.
do_mark() {
    for file in "$@"; do
        mkdir -p "$(dirname "$file")"
        : >"$file"
    done
}

# write PATH MODE BYTES: replaces a file whole. Mode 640 is for the group crsd.
do_write() {
    mkdir -p "$(dirname "$1")"
    path=$(realpath "$1")
    rm -f "$path.draft"
    (umask 077 && cat >"$path.draft")
    # A connection that breaks looks like the end of the input.
    [ "$(stat -c %s "$path.draft")" = "$3" ] || { rm "$path.draft"; fail "only a part of $1 arrived"; }
    [ "$2" != 640 ] || chgrp crsd "$path.draft"
    chmod "$2" "$path.draft"
    sync "$path.draft"
    mv "$path.draft" "$path"
}

# request KEY: makes KEY.new, and prints a signing request for it.
do_request() {
    mkdir -p "$(dirname "$1")"
    rm -f "$1.new"
    (umask 077 && openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$1.new")
    openssl req -new -key "$1.new" -subj /CN=crsd
}

# token PATH: makes a secret.
do_token() { openssl rand -hex 32 | do_write "$1" 600 65; }

# adopt PATH: puts PATH.new in its place.
do_adopt() { sync "$1.new" && mv "$1.new" "$1"; }

# remove PATH...
do_remove() {
    for path in "$@"; do rm -rf --one-file-system "$path" "$path.new" "$path.draft"; done
}

# forget RECORDS: the last of a removal. The folder above goes too, if nothing else is in it.
do_forget() {
    rm -rf --one-file-system "$1"
    rmdir "$(dirname "$1")" 2>/dev/null || true
}

# start UNIT MARK
do_start() {
    systemctl -q enable "$1"
    systemctl -q restart "$1" 2>/dev/null || fail "$1 does not start: $(journalctl -q -o cat -n 6 -u "$1")"
    rm -f "$2"
}

# check UNIT
do_check() { systemctl -q is-active "$1" || fail "$1 does not run: $(journalctl -q -o cat -n 6 -u "$1")"; }

# stop UNIT
do_stop() {
    systemctl -q disable --now "$1"
    systemctl reset-failed "$1" 2>/dev/null || true
}

# apt's output is held back, so that a connection which breaks cannot end dpkg halfway.
apt_get() {
    said=$(apt-get -y -qq --no-install-recommends -o DPkg::Lock::Timeout=600 -o DPkg::Options::=--force-confdef \
        -o DPkg::Options::=--force-confold "$@" </dev/null 2>&1) || { printf '%s\n' "$said" | tail -n 6 >&2; return 1; }
}

# An update can fail for one source, such as Proxmox's without a subscription, and still bring what is needed.
apt_install() { apt_get --no-remove install "$@" 2>/dev/null || { apt_get update || true; apt_get --no-remove install "$@"; }; }

# installable PACKAGE
do_installable() { apt_get --simulate --no-remove install "$1"; }

# install PACKAGE: for its program alone. Debian starts a service of its own with it, which nobody asked for.
do_install() {
    apt_install "$1"
    for unit in $(dpkg-query -L "$1" | sed -n 's|.*/systemd/system/\([^/]*\.service\)$|\1|p'); do do_stop "$unit"; done
}

# install_crsd BYTES: the package on the standard input.
do_install_crsd() {
    folder=$(mktemp -d -p /var/tmp)
    trap 'rm -rf "$folder"' EXIT
    do_write "$folder/crsd.deb" 644 "$1"
    apt_install --reinstall "$folder/crsd.deb"
}

# purge PACKAGE: unless something has come to need it, or its own service is in use.
do_purge() {
    dpkg-query -W "$1" >/dev/null 2>&1 || return 0
    for unit in $(dpkg-query -L "$1" | sed -n 's|.*/systemd/system/\([^/@]*\.service\)$|\1|p'); do
        if [ "$1" != crsd ] && { systemctl -q is-active "$unit" || systemctl -q is-enabled "$unit"; }; then return 0; fi
    done
    [ "$(apt-get --simulate purge "$1" | grep -c '^Purg ')" -gt 1 ] || apt_get purge "$1"
}

# repack: prints the installed crsd as a package, with the configuration as it was shipped.
do_repack() {
    changed=$(dpkg --verify crsd | grep -v -e ' /etc/' -e '^missing *  /usr/share/' | head -n 1)
    [ -z "$changed" ] || fail "${changed##* } differs from the package: install crsd's .deb here again"
    folder=$(mktemp -d -p /var/tmp)
    trap 'rm -rf "$folder"' EXIT
    mkdir -p "$folder/root/DEBIAN" "$folder/root/etc/crsd"
    # dpkg lists folders too, and /lib is a link to one.
    dpkg-query -L crsd | grep -v ^/etc | while read -r path; do
        if [ -f "$path" ]; then printf '%s\n' "${path#/}"; fi
    done | tar -C / -c --verbatim-files-from -T - | tar -C "$folder/root" -x
    for name in $(dpkg-query --control-list crsd); do
        dpkg-query --control-show crsd "$name" >"$folder/root/DEBIAN/$name"
        [ "$name" = md5sums ] || [ "$name" = conffiles ] || chmod 755 "$folder/root/DEBIAN/$name"
    done
    dpkg-query -W -f '${Conffiles}\n' crsd | while read -r path _ obsolete; do
        [ -n "$obsolete" ] || { cp -p "/usr/share/crsd/${path##*/}" "$folder/root$path" && echo "$path"; }
    done >"$folder/root/DEBIAN/conffiles"
    dpkg-query -s crsd | sed -e '/^Status:/d' -e '/^Config-Version:/d' -e '/^Conffiles:/d' -e '/^ \/etc\//d' \
        >"$folder/root/DEBIAN/control"
    dpkg-deb --root-owner-group -Zzstd -z1 --build "$folder/root" "$folder/crsd.deb" >/dev/null
    cat "$folder/crsd.deb"
}

# run COMMAND...
do_run() { "$@" </dev/null; }

verb=$1
shift
"do_$verb" "$@"
