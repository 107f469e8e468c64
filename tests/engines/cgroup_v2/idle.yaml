lab: {api: openai, serve: ["false"]}
timeouts: {request: 900s}
variants:
  unlimited: {}
  endless: {limits: {memory_max: 64M}}
steps:
  - {variants: [unlimited], exec: ["true"]}
  - {variants: [endless], exec: [sh, -c, "setsid env -i sleep 9999 & touch $HOME/started; sleep 9999"]}
