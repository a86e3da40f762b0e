# Does a worked example help a 360M-parameter model use its shell? See docs/internals/benchmarks.md.
name: small-model

extensions:
  worked-example: {instructions: AGENTS.md}

targets:
  - harness: builtin
    model: openai/smollm2-360m-instruct
    base_url: http://127.0.0.1:8089/v1
    params: {temperature: 0.7, max_tokens: 40}

repeats: 3
limits: {timeout_s: 900, turns: 4}

scenarios:
  - id: create-file
    prompt: Create an empty file named notes.txt.
    criteria: [{id: exists, run: test -f notes.txt}]
  - id: create-folder
    prompt: Create a folder named docs with mkdir.
    criteria: [{id: exists, run: test -d docs}]
  - id: delete-file
    prompt: Delete the file old.log with rm.
    setup: [touch old.log]
    criteria: [{id: gone, run: test ! -e old.log}]
  - id: run-command
    prompt: "Run this command: echo hello > hello.txt"
    criteria: [{id: written, run: grep -q hello hello.txt}]
