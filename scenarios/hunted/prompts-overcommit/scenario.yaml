version: 1
about: Three prompts that each fit in the context get a 500 together.
links: [https://github.com/ggml-org/llama.cpp/issues/23652]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja, -c, 256]
variants:
  found: {expect: {fails: {status-ok: "500"}}}
steps:
  - send:
      ask:
        path: /v1/completions
        body:
          prompt:
            - " this an have as more of as from is that this an an at one that we one are you you in it it we is is to it for this or not in by to at an an an by that are are of on one will to with are to we for with an on will are this for or by is all can will at as in is more be this we one this at by by on as is the in is not it be can can have an will by of in we as this can on"
            - " of have has this on that to an the it or will not to at is for as the to be can it are it have with or in of more is can an at can for will for and on has be an have or as are that has as is are and will as it on be it has and or one can is with you not or on an we it all and is be one you is this are we in in with be on are we is the that by to you on of of you that"
            - " this with for on is with by an as be and you as and more the of from from you that we in can or all be be an by on at has this an all you or for or from the one we you and will and can we on will has at with are of an with we from an on in the we with have have not all it of in on have in can be an it has that not from it to will can the is to more as not to will in will or have this"
          max_tokens: 8
          temperature: 0
