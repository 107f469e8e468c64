version: 1
about: A streamed completion of two prompts begins with the event `null`.
tags: [hunted-source]
lab: llama-cpp-cpu
model: tiny-llama
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: [stream-intact]}}
steps:
  - send:
      ask:
        path: /v1/completions
        body:
          prompt:
            - " you can as is this by and by all one will that as are with you on we from at it to have an you of or more or we are with by or this by not on you you at you of of and from this with we with you this and from has be has the not from to will this are will for are with to we to more for that all from that is has not we is an from it is have or or more more at as or as more and in you or one are"
            - " this we we are you by not you by we by at as from this this with that will that this and on is will this it more not with by more or we it an are for have this the is or it and on not as at and has of be in this at at it have by is as the an as all not an be is of the for or from the at an or can be have one at has as to the of as at at all for on of in or the in as we"
          max_tokens: 8
          temperature: 0
          stream: true
