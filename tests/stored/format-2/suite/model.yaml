steps:
  - skill: secret-word
  - {when: {sees: is always plugh}, shell: echo plugh > answer.txt}
  - {when: {lacks: is always plugh}, shell: echo guess > answer.txt}
