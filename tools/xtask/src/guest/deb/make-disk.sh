#!/bin/sh
# make-disk.sh MIRROR MODULES DISK: fills DISK with a small system of this host's Debian release,
# which runs /check.sh at each boot. Needs root.
set -eu
umask 022
PATH=$PATH:/usr/sbin:/sbin

root=$(mktemp -d "$3.XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
mmdebstrap --quiet --variant=essential \
    --include=systemd-sysv,udev,kmod,libfabric-bin "$release" "$root" "deb $1 $release main"

cp -R "$2" "$root/usr/lib/"
# It warns of lists that only a whole kernel package has.
chroot "$root" depmod "$(ls "$2")" 2> /dev/null
echo 'user:x:1000:1000::/:/bin/sh' >> "$root/etc/passwd"
echo 'user:*:::::::' >> "$root/etc/shadow"

cat > "$root/etc/systemd/system/check.service" << 'END'
[Unit]
After=multi-user.target
# Only on the first boot does the script end.
SuccessAction=reboot
FailureAction=poweroff-force

[Service]
Type=oneshot
ExecStart=/bin/sh /check.sh
StandardOutput=tty
TTYPath=/dev/ttyS0

[Install]
WantedBy=multi-user.target
END
chroot "$root" systemctl --quiet enable check.service
# One would take the console, and the others only take time.
chroot "$root" systemctl --quiet mask getty.target ldconfig.service systemd-hwdb-update.service
mke2fs -q -F -t ext4 -d "$root" "$3"
