# Each probe reads its own cgroup, so that the kernel is the witness and not the tool.
lab: {api: openai, serve: ["false"]}
timeouts: {request: 900s}
vars:
  own: cd /sys/fs/cgroup$(cut -d ':' -f 3 /proc/self/cgroup)
  fill: dd if=/dev/zero of=/dev/null bs=24M count=1
variants:
  throttled: {limits: {memory_high: 16M, memory_max: 64M, swap_max: 48M, cpu_quota: 50%, pids: 12}}
  pinned: {limits: {cpus: "1"}}
  swaps: {limits: {memory_max: 16M, swap_max: 48M}}
  killed:
    limits: {memory_max: 16M, swap_max: 0M}
    expect: {fails: [within-memory]}
steps:
  - name: fill
    variants: [throttled, swaps, killed]
    exec: [sh, -c, "{{ fill }}"]
  - name: files
    variants: [throttled]
    exec: [sh, -c, "{{ own }} && cat memory.high memory.max memory.swap.max cpu.max pids.max memory.events"]
  # These outlive their step, in sessions of their own.
  - name: fork
    variants: [throttled]
    exec: [sh, -c, "sh -c 'for n in $(seq 20); do setsid env -i sleep 9999 & done' >/dev/null 2>&1; {{ own }} && read -r refused <pids.events && echo $refused"]
  - name: affinity
    variants: [pinned]
    exec: [grep, Cpus_allowed_list, /proc/self/status]
checks:
  written: {exec: files, matches: '^16777216\n67108864\n50331648\n50000 100000\n12\n'}
  held-back: {exec: files, matches: '\nhigh [1-9]'}
  forks-refused: {exec: fork, matches: 'max [1-9]'}
  on-one-cpu: {exec: affinity, matches: '\t1\s*$'}
