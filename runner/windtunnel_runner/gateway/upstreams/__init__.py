"""Where an answer comes from: the provider directly, the provider through LiteLLM, or a script."""
