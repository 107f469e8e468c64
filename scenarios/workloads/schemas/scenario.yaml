extends: ../engine.yaml
name: workload-schemas
about: Replies follow their schemas, with nesting, references, unions and bounds.
steps:
  - name: schemas
    send:
      nested:
        prompt: Describe a person and their pets.
        schema:
          type: object
          properties:
            name: {type: string, maxLength: 12}
            pets: {type: array, items: {$ref: "#/$defs/pet"}, minItems: 1, maxItems: 2}
          required: [name, pets]
          additionalProperties: false
          $defs:
            pet: {type: object, properties: {kind: {enum: [cat, dog]}}, required: [kind], additionalProperties: false}
        body: {max_tokens: 96}
      union:
        prompt: How many legs has a spider?
        schema:
          type: object
          properties: {legs: {anyOf: [{type: integer, minimum: 0, maximum: 12}, {type: "null"}]}}
          required: [legs]
          additionalProperties: false
        stream: true
        body: {max_tokens: 48}
      pattern:
        prompt: Name a year.
        schema:
          type: object
          properties: {year: {type: string, pattern: '^[0-9]{4}$'}}
          required: [year]
          additionalProperties: false
        body: {max_tokens: 48}
      native:
        path: /completion
        prompt: "Is water wet? Answer:"
        schema: {type: boolean}
        body: {n_predict: 16, temperature: 0}
