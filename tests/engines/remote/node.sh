#!/usr/bin/env bash
# Usage: node.sh FOLDER, as root in a network of its own, with Kubernetes and etcd on PATH.
# Runs a cluster of one node until its stdin is closed. FOLDER holds tokens.csv and admin.json.
set -euo pipefail
cd "$1"
here=$PWD

# Each cgroup hierarchy, as `OPTIONS MOUNT-POINT`. Beside cgroup v1, a v2 hierarchy is not used.
hierarchies() {
    findmnt --noheadings --raw --types cgroup --output FS-OPTIONS,TARGET ||
        findmnt --noheadings --raw --types cgroup2 --output FS-OPTIONS,TARGET
}

if [ $$ != 1 ]; then
    # The kubelet arranges every cgroup that it can see, so it is shown only new ones.
    hierarchies >hierarchies
    made=()
    while read -r _ mount; do
        own=$(grep -rlx --include=cgroup.procs $$ "$mount" 2>/dev/null | head -1 || true)
        own=${own%/*}
        made+=("$own/reprolab-test-node-$$")
        mkdir "${made[-1]}"
        for file in "$own"/cpuset.{cpus,mems}; do
            [ ! -e "$file" ] || cat "$file" >"${made[-1]}/${file##*/}"
        done
    done <hierarchies
    (
        for cgroup in "${made[@]}"; do echo 0 >"$cgroup/cgroup.procs"; done
        exec unshare --mount --pid --cgroup --uts --ipc --fork --mount-proc bash "$0" "$here"
    ) || true
    for _ in $(seq 50); do
        find "${made[@]}" -depth -type d -delete 2>/dev/null && break
        sleep 0.2
    done
    exit
fi

hostname localhost
ip link set lo up
# A node may not have a loopback address. This one is reserved for examples.
ip address add 192.0.2.1/32 dev lo
for folder in /sys/fs/cgroup /run /var/lib /var/log; do mount -t tmpfs none $folder; done
while read -r options mount; do
    mkdir -p "$mount"
    mount -t cgroup -o "$options" none "$mount"
done <hierarchies
# The kubelet insists on these values, which would hold for the whole machine.
pretend() { echo "$2" >"/run/${1##*/}" && mount --bind "/run/${1##*/}" "/proc/sys/$1"; }
pretend vm/overcommit_memory 1
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
mount --make-rshared /

mkdir cni
echo '{"cniVersion": "0.4.0", "name": "pods", "type": "ptp",
       "ipam": {"type": "host-local", "subnet": "198.51.100.0/24"}}' >cni/pods.conf
cat >containerd.toml <<END
version = 2
root = "$here/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/base:1"
disable_apparmor = true
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
cni.conf_dir = "$here/cni"
END
# Anyone may call this kubelet, since nothing else is in its network.
cat >kubelet.yaml <<END
kind: KubeletConfiguration
apiVersion: kubelet.config.k8s.io/v1beta1
address: 127.0.0.1
authentication: {webhook: {enabled: false}, anonymous: {enabled: true}}
authorization: {mode: AlwaysAllow}
evictionHard: {memory.available: 1Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
oomScoreAdj: 0
protectKernelDefaults: true
resolvConf: ""
volumePluginDir: $here/plugins
END
openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=node -addext subjectAltName=IP:127.0.0.1 \
    -keyout tls.key -out tls.crt 2>/dev/null

export HOME=$here KUBECONFIG=$here/admin.json
start() { "$@" >"$1.log" 2>&1 </dev/null & }
start containerd --config containerd.toml
start etcd --data-dir /run/etcd
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 \
    --advertise-address 192.0.2.1 --endpoint-reconciler-type none \
    --tls-cert-file tls.crt --tls-private-key-file tls.key \
    --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-issuer test --service-account-key-file tls.crt \
    --service-account-signing-key-file tls.key --disable-admission-plugins ServiceAccount \
    --kubelet-preferred-address-types Hostname

# The one image also holds each pod's sandbox open, so by default it sleeps.
cat >config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Cmd": ["sleep", "infinity"], "Env": ["PATH=/usr/bin:/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(openssl sha256 -r layer.tar | cut -c-64)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/base:1"], "Layers": ["layer.tar"]}]' >manifest.json
tar -c manifest.json config.json layer.tar | ctr --namespace k8s.io images import - >ctr.log 2>&1

for _ in $(seq 180); do
    kubectl get --raw /readyz >/dev/null 2>&1 && break
    sleep 1
done
client=(--kubeconfig admin.json --leader-elect=false --secure-port 0)
start kube-scheduler "${client[@]}"
start kube-controller-manager "${client[@]}" --pvclaimbinder-sync-period 1s \
    --controllers job,ttl-after-finished,garbagecollector,nodelifecycle,persistentvolume-binder
start kubelet --kubeconfig admin.json --config kubelet.yaml --node-ip 192.0.2.1 \
    --root-dir "$here/kubelet" --cert-dir "$here/kubelet-tls"
touch started

# Each line is a signal for the kubelet. When this process ends, so does all that it started.
while read -r signal; do kill "-$signal" $!; done
