#!/bin/bash
# Keeps one sandbox alive until standard input closes, then removes all of it. As a closed pipe is the
# only signal, nothing is left behind however the test process ends.
#
# Usage: sandbox.sh [HOST_DIRECTORY DIRECTORY ro|rw]...   with the variables that sandbox.py sets.
set -eu
umask 022

keep() {
    trap 'find $CGROUP_DIRECTORIES -depth -type d -exec rmdir {} +; rm -rf "$SCRATCH"' EXIT
    for cgroup in $CGROUP_DIRECTORIES; do mkdir "$cgroup"; done
    STAGE='join' $NETWORK unshare --mount --uts --ipc --pid --fork --kill-child bash "$0" "$@"
}

# From 24.11 slurmd refuses a cgroup that holds processes of another pid namespace, so only pid 1 joins.
join() {
    for cgroup in $CGROUP_DIRECTORIES; do echo 0 > "$cgroup/cgroup.procs"; done
    STAGE=enter exec unshare --cgroup bash "$0" "$@"
}

mount_dev() {
    mount -t tmpfs -o dev,mode=755 dev dev
    cp -a /dev/{null,zero,full,random,urandom,tty} dev/
    mkdir dev/pts
    mkdir -m 1777 dev/shm
    mount -t devpts -o newinstance,ptmxmode=666,gid=5 devpts dev/pts
    ln -s pts/ptmx /proc/self/fd dev/
    ln -s fd/0 dev/stdin
    ln -s fd/1 dev/stdout
    ln -s fd/2 dev/stderr
}

mount_cgroups() {
    if [ "$CGROUP_VERSION" = v1 ]; then
        mount -t tmpfs -o mode=755 cgroup sys/fs/cgroup
        for controller in devices freezer; do
            mount -t cgroup -o "X-mount.mkdir,$controller" cgroup "sys/fs/cgroup/$controller"
        done
    else
        # Laid out as by systemd: slurmd then finds no process in the root to move.
        mount -t cgroup2 cgroup2 sys/fs/cgroup
        mkdir sys/fs/cgroup/{init.scope,system.slice}
        echo 0 > sys/fs/cgroup/init.scope/cgroup.procs
    fi
}

enter() {
    read -r host_pid _ < /proc/self/stat
    cd "$SCRATCH/mount"
    mount -t tmpfs -o mode=755 sandbox .
    cd "$SCRATCH/mount"
    mkdir upper work root
    mount -t overlay -o "lowerdir=$LAYERS,upperdir=upper,workdir=work" overlay root
    cd root
    mount -t proc proc proc
    mount -t tmpfs -o mode=755 driver proc/driver
    mount -t sysfs -o ro sysfs sys
    mount -t tmpfs -o mode=755 run run
    mkdir -m 1777 run/lock
    mount_dev
    mount_cgroups
    while [ $# -gt 0 ]; do
        mount --bind -o "X-mount.mkdir,$3" "$1" "./$2"
        shift 3
    done
    if [ -n "$SHOW_CHANGES" ]; then mount --bind -o X-mount.mkdir ../upper run/changes; fi
    echo "$NAME" > proc/sys/kernel/hostname
    pivot_root . mnt
    hash -r
    cd /
    umount -l /mnt
    if [ "$NETWORK" = "unshare --net" ]; then
        ip link set lo up
        # With 127.0.0.1 alone, getaddrinfo(AI_ADDRCONFIG) finds nothing and Slurm's daemons hang.
        ip address add 127.0.0.2/8 dev lo
    fi
    echo "$host_pid"
    # As pid 1, this shell reaps orphans and starts the daemons that it is sent.
    exec env -i PATH="$PATH" bash -s > /dev/null 2>&1
}

"${STAGE:-keep}" "$@"
