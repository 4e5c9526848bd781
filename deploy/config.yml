# The image's own config. A container's defaults forbid the namespaces that level full needs.
# docs/landlock.md says what this level gives up.
sandbox:
  level: landlock
