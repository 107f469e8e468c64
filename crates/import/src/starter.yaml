# `reprolab check` validates this file and prints its plan; `reprolab run` runs it.
# `reprolab schema` prints every key, in a form that gives editors completion.
version: 1
about: A json_schema request gets a valid reply.

# How the engine is built and started. `reprolab list` shows the labs and models.
lab: llama-cpp-cpu
# Or {git: URL, rev: COMMIT}, or {path: CHECKOUT}. Those are compiled, and take `patches`.
source: {conda: llama.cpp=9222}
# Or {path: FILE}, or {hf: REPO, file: FILE}.
model: smollm2-135m-q8
# Appended to the lab's serve command.
args: [-t, 1, -c, 512]
# limits: {memory_max: 2G, cpu_quota: 200%}

# Each variant is built, run and judged by itself.
variants:
  healthy: {expect: pass}
  # Name the failure that you mean, so that no other one counts as a reproduction.
  # broken:
  #   source: {conda: llama.cpp=7423}
  #   expect: {fails: {survives: SIGSEGV}}

# Steps run in order. The requests of one step are sent together.
steps:
  - rounds: 1
    send:
      capital:
        prompt: Give the capital of France as JSON.
        schema:
          type: object
          properties: {city: {enum: [Paris, Rome, Oslo]}}
          required: [city]
          additionalProperties: false
        body: {max_tokens: 48}

# What a healthy engine does. Always on besides: starts, survives, within-memory, responsive,
# status-ok, stream-intact and schema-valid.
checks:
  names-a-city: {request: capital, matches: Paris|Rome|Oslo}
  no-nan: {log: '\bNaN\b', equals: 0}
