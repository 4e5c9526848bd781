# Two instances on one database: either serves any loop, and takes over when the other dies.
# Copy config.example.yml to config.yml, give it a token, and set the three variables below.

x-instance: &instance
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  environment:
    FUSE_PG_DSN: postgresql://fuse:${POSTGRES_PASSWORD:?use letters and digits}@postgres/fuse
    LLM_GATEWAY_URL: ${LLM_GATEWAY_URL:?the URL of your model gateway}
    LLM_GATEWAY_KEY: ${LLM_GATEWAY_KEY:?its key}
  volumes:
    # Shared, as a loop that moves needs its workspace and checkpoints.
    - home:/home/fuse/.fuse
    - type: bind
      source: ./config.yml
      target: /home/fuse/.fuse/config.yml
      read_only: true
  cap_drop: [ALL]
  # Longer than loop_server.drain_timeout.
  stop_grace_period: 20s
  restart: unless-stopped
  depends_on:
    postgres:
      condition: service_healthy

services:
  fuse-a:
    <<: *instance
    hostname: fuse-a
    ports: ["127.0.0.1:8787:8787"]
  fuse-b:
    <<: *instance
    hostname: fuse-b
    ports: ["127.0.0.1:8788:8787"]
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: fuse
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?use letters and digits}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fuse]
      interval: 2s
      retries: 30

volumes:
  home:
  database:
