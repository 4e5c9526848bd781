sandbox:
  # A container's defaults forbid level full. docs/landlock.md says what this one gives up.
  level: landlock
loop_server:
  auth:
    # fuse does not start until you fill this in, say from `openssl rand -hex 32`.
    - token:
      tenant: example
      subject: admin
      observability_operator: true
observability:
  metrics: {enabled: true}
  logging: {enabled: true}
