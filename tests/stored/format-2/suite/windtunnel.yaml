name: stored
extensions: {word: {skill: skill}}
targets: [{harness: builtin, model: scripted/model.yaml}]
judge: {model: scripted/judge.yaml, compare: [{id: tidy, question: 'Which is tidier?'}]}
repeats: 1
scenarios:
  - id: one
    prompt: Write answer.txt.
    workspace: project
    setup: [touch ready]
    hidden: checks
    criteria:
      - {id: word, run: cmp answer.txt $WINDTUNNEL_HIDDEN/expected}
      - {id: right, judge: The answer is not a wild stab.}
  - id: two
    prompt: Write answer.txt, as notes.txt says.
    workspace: project
    files: {notes.txt: {text: Use the word.}}
    hidden: checks
    criteria: [{id: word, run: cmp answer.txt $WINDTUNNEL_HIDDEN/expected}]
triggers: {extension: word, should: [What is the word?]}
