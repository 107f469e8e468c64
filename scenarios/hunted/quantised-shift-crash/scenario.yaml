version: 1
about: A context shift crashes with a quantised cache and heads of 32.
links: [https://github.com/ggml-org/llama.cpp/pull/25636]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja, -c, 256, -ctk, q8_0, -ctv, q8_0, --context-shift]
variants:
  found: {expect: {fails: {survives: SIGSEGV}}}
steps:
  - send:
      ask:
        path: /v1/completions
        body:
          prompt: " more an this not at will can as is are has more is not will on as are with not at and of from will this be the from is this one as it or one will or with for not will the is will be is can that by by to the we one that we an we has to on will for the as to that or you all are all will at be to of will of to or are or are will be have are have it an can have in it of on of have this can the it will on be in to for all at on all as is an one and is to we this can or with at on by it for and the one and have from we can this can is will as we will to have this the or with one by in can that the all an it an more in to has that not from we not you an this the you at that are of of all this of from at to be that the with are will on one are will it is not be have it we one on are have all and the and in be are has can all we one this is one to this that on from an on from will in on by as to and is all in in are for you we has have will have the by are be to"
          max_tokens: 8
          temperature: 0
