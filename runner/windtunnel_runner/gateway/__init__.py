"""The gateway, which every model call and all of a sandbox's network go through.

A harness's call enters at `server`. `pipeline` admits it, paces it with `rate_limit`, has `upstreams` send it
and `delivery` return the answer, asks `retries` after an error, and records it in the `ledger`.
Everything outside the gateway starts from `session`.
"""
