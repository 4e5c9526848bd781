# Settings for fuse. Edit them freely: each new task reads this file again.
# `models.default` is the alias in use. `fuse models` lists all, and `--model ALIAS` picks another.
# An alias's `provider` is `gateway` (the default), `litellm` (a provider directly) or `local`.
# `api_key_env` names the variable that holds the key.
# `permissions` says what runs unasked; `fuse init --profile autonomous` or `careful` sets it.
# `sandbox.network.allow` lists the hosts that commands reach unasked; `read_only`, only to read.

