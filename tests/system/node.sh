#!/bin/bash
# Process 1 of a lab node: node.sh NAME FOLDER, in fresh namespaces. It outlives libvirtd, so guests survive a crash
# of the daemon. Each line of input is "start" or a signal for libvirtd. The end of input ends the whole node.
set -eu
hostname "$1"
cd "$2"
mount -t tmpfs tmpfs /run
mount --bind etc /etc/libvirt
for name in lib log cache; do
    mount -t tmpfs tmpfs "/var/$name"
    mkdir "/var/$name/libvirt"
    mount --bind "$name" "/var/$name/libvirt"
done
for name in passwd group hosts; do mount --bind "$name" "/etc/$name"; done
for name in meminfo stat; do mount --bind "$name" "/proc/$name"; done
# A sysfs shows the network of whoever mounts it.
mount -t sysfs sysfs /sys
for name in cpu node; do
    [ ! -d "/sys/devices/system/$name" ] || mount --bind "sys/$name" "/sys/devices/system/$name"
done

echo ready
while read -r order; do
    if [ "$order" = start ]; then
        libvirtd --listen </dev/null >&2 &
    else
        kill "-$order" $!
        [ "$order" != KILL ] || wait $! || true
    fi
    echo done
done
