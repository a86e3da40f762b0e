steps:
  - {when: {sees: tidier}, say: '{"winner": "tie"}'}
  - {when: {sees: +guess}, say: fail}
  - say: pass
