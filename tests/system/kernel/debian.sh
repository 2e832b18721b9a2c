#!/usr/bin/env bash
# debian.sh FOLDER: build the guest's Debian 12 there: disk.raw, vmlinuz, and initrd/ with busybox
# and the virtio modules. The kernel is only unpacked, which saves building Debian's own initrd.
set -euo pipefail
folder=$1
packages=(
  systemd systemd-sysv systemd-oomd dbus dbus-user-session libpam-systemd earlyoom
  python3 tmux procps busybox-static
  gcc libc6-dev make python3-pytest xz-utils
)

# Without root, the hooks run under other user ids, which must be able to write here.
exchange=$(mktemp -d)
trap 'rm -rf "$exchange"' EXIT
chmod 777 "$exchange"
install -m 666 /dev/null "$exchange/disk.raw"
export exchange

# shellcheck disable=SC2016
mmdebstrap --variant=essential --format=null --skip=chroot/mount --skip=check/canmount \
  --include="${packages[*]}" --dpkgopt=force-unsafe-io \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --customize-hook='
    cd "$exchange"
    export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG
    apt-get download "$(apt-cache depends linux-image-cloud-amd64 | grep -o "linux-image-[0-9].*")"
    cp "$1/bin/busybox" .
    rm -r "$1"/var/cache/apt/archives/*.deb "$1"/var/lib/apt/lists/*Packages* || true' \
  --customize-hook='chroot "$1" useradd --create-home --uid 1000 --shell /bin/bash dev' \
  --customize-hook='mke2fs -q -t ext4 -m 0 -d "$1" "$exchange/disk.raw" 8G' \
  bookworm /dev/null

mkdir "$folder/initrd"
dpkg-deb --fsys-tarfile "$exchange"/linux-image-*.deb |
  tar x -C "$folder/initrd" --transform 's|.*/||' --wildcards './boot/vmlinuz-*' '*/virtio*.ko'
mv "$folder"/initrd/vmlinuz-* "$folder/vmlinuz"
cp "$exchange/busybox" "$folder/initrd/"
cp --sparse=always "$exchange/disk.raw" "$folder/"
