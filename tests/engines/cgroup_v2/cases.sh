#!/bin/sh
# Runs in the guest. Each case writes sections, `@@ CASE PART` and then text, to the second serial port.
export PATH=/usr/bin:/usr/sbin:/test
cgroups=/sys/fs/cgroup
limits="reprolab run /test/limits.yaml --json"
idle="reprolab run /test/idle.yaml --json"

leftovers() {
    find $cgroups -name 'reprolab*'
    pidof sleep reprolab
    find /root/.cache/reprolab /tmp/ordinary/.cache/reprolab -path '*/leases/*/*' -o -path '*/state/*'
} 2>/dev/null

# try CASE RUNNER LINE: has RUNNER run the shell line.
try() {
    echo "case $1, at $(cut -d ' ' -f 1 /proc/uptime) s"
    rm -rf /tmp/work /root/started /tmp/ordinary/started
    mkdir -m 777 /tmp/work
    $2 "cd /tmp/work; PATH=$PATH; $3" >/tmp/stdout 2>/tmp/stderr
    code=$?
    # systemd removes an empty scope a moment later.
    for _ in $(seq 100); do
        [ -z "$(leftovers)" ] && break
        usleep 300000
    done
    {
        echo "@@ $1 code" && echo $code
        echo "@@ $1 stdout" && cat /tmp/stdout
        echo "@@ $1 stderr" && cat /tmp/stderr
        echo "@@ $1 journal" && find /tmp/work -name journal.jsonl -exec grep -h '^{"scope"' {} +
        echo "@@ $1 leftovers" && leftovers
    } >/dev/ttyS1
}

as_root() { sh -c "$1"; }
in_box() { sh -c "echo 0 >$cgroups/box/cgroup.procs; $1"; }
# By its path, or busybox would use its own.
as_user() { HOME=/tmp/ordinary /usr/bin/setpriv --reuid 1000 --regid 1000 --clear-groups sh -c "$1"; }
logged_in() { runuser -l ordinary -c "$1"; }

# A line that starts an endless run, and sends it the signal $1.
interrupted_by() {
    echo "$idle --variant endless & until [ -e ~/started ] || ! kill -0 \$!; do usleep 200000; done; kill -$1 \$!; wait \$!"
}

without_systemd() {
    mkdir /tmp/ordinary && chown 1000:1000 /tmp/ordinary
    try root-cgroup as_root "$limits --variant killed"
    # As in a container.
    mkdir $cgroups/box
    try alone in_box "exec $limits --variant pinned"
    try after-alone in_box "cat $cgroups/box/cgroup.subtree_control /proc/self/cgroup"
    try shared in_box "$limits --variant pinned; exit"
    try slurm in_box "SLURM_JOB_ID=7 $limits --variant pinned; exit"
    rmdir $cgroups/box
    try no-access as_user "$limits --variant pinned"
    try no-access-no-limits as_user "$idle --variant unlimited"
}

with_systemd() {
    try root as_root "$limits"
    try no-manager as_user "$limits --variant swaps"
    loginctl enable-linger ordinary
    systemctl start user@1000.service
    try user logged_in "$limits"
    try doctor logged_in "reprolab doctor --json /test/limits.yaml"
    try terminated logged_in "$(interrupted_by TERM)"
    try killed logged_in "$(interrupted_by KILL); echo survivors: \$(pidof sleep | wc -w); reprolab clean"

    # The remedy that the tool gives.
    mkdir /etc/systemd/system/user@.service.d
    printf '[Service]\nDelegate=cpu cpuset memory pids\n' >/etc/systemd/system/user@.service.d/override.conf
    systemctl daemon-reload
    systemctl restart user@1000.service
    try fixed as_user "$limits --variant pinned"
}

"$1"
exit 0
