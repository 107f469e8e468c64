#!/usr/bin/env bash
# Makes a guest in the folder $1: Debian's cloud kernel, and an initramfs with systemd and dbus.
# Packages are unpacked and never installed, so this needs no root and changes nothing else.
set -euo pipefail

out=$(realpath "$1")
work=$(mktemp -d -p "$out")
trap 'rm -rf "$work"' EXIT
cd "$work"

kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
wanted=(systemd dbus dbus-user-session libpam-systemd libpam-modules util-linux busybox-static libgcc-s1)
# With an empty status file, apt names every dependency.
: >status
mapfile -t packages < <(
    apt-get --simulate --no-install-recommends -o Dir::State::status="$work/status" -o Dir::Cache::pkgcache= \
        install "${wanted[@]}" | awk '$1 == "Inst" && $2 !~ /perl|^(dpkg|debconf|tar)$/ { print $2 }'
)
apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$kernel" "${packages[@]}"

mkdir -p kernel root/{dev,etc,proc,root,run,sys,tmp,var/tmp} root/usr/{bin,sbin,lib,lib64}
for name in bin sbin lib lib64; do ln -s "usr/$name" "root/$name"; done
ln -s ../run root/var/run
dpkg-deb --fsys-tarfile "$kernel"_*.deb | tar -x -C kernel --wildcards '*/vmlinuz-*' '*/brd.ko*'
rm "$kernel"_*.deb
for package in *.deb; do
    dpkg-deb --fsys-tarfile "$package" |
        tar -x -C root --keep-directory-symlink --exclude='./usr/share/'{doc,info,locale,man} --exclude=gconv
done
# A RAM disk to swap to, without which a limit on swap would show nothing.
find kernel -name 'brd.ko*' -exec cp {} root/ \;
for applet in $(root/bin/busybox --list); do
    [ -e "root/bin/$applet" ] || [ -e "root/sbin/$applet" ] || ln -sf busybox "root/bin/$applet"
done

# What the packages' install scripts would have written.
cat >root/etc/passwd <<END
root:x:0:0::/root:/bin/sh
messagebus:x:100:100::/:/bin/false
ordinary:x:1000:1000::/tmp/ordinary:/bin/sh
END
printf '%s\n' root:x:0: messagebus:x:100: ordinary:x:1000: >root/etc/group
printf '%s\n' 'passwd: files' 'group: files' >root/etc/nsswitch.conf
echo 0123456789abcdef0123456789abcdef >root/etc/machine-id
echo ID=debian >root/etc/os-release
for service in other runuser-l systemd-user; do
    printf '%s\n' {auth,account}' required pam_permit.so' 'session required pam_systemd.so' >"root/etc/pam.d/$service"
done
# Every unit and generator that the test doesn't need costs seconds under emulation.
rm -rf root/usr/lib/systemd/{system,user}-{,environment-}generators root/usr/lib/systemd/system/{sysinit,timers}.target.wants

(cd root && find . | ./bin/busybox cpio -o -H newc -R 0:0) >"$out/base.cpio"
cp root/bin/busybox "$out/busybox"
mv kernel/boot/vmlinuz-* "$out/vmlinuz"
