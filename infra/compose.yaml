# The whole fleet on one machine. From this folder:
#   printf 'POSTGRES_PASSWORD=%s\nREDIS_PASSWORD=%s\n' $(openssl rand -hex 24) $(openssl rand -hex 24) > .env
#   docker compose up -d --build --scale worker=3
#   docker compose run --rm gateway keys create --tenant acme --scopes tasks,approve,admin,deployment
# Any other setting in that .env, such as OPENAI_API_KEY, reaches every role.
name: taskfleet

x-role: &role
  build: { context: .., dockerfile: infra/Dockerfile }
  env_file: [{ path: .env, required: false }]
  environment:
    DATABASE_URL: postgres://fleet:${POSTGRES_PASSWORD:?see the top of compose.yaml}@postgres:5432/fleet
    REDIS_URL: redis://:${REDIS_PASSWORD:?see the top of compose.yaml}@redis:6379
    HOST: 0.0.0.0
    PORT: 8000
    TASKFLEET_AUTH: keys
    TASKFLEET_TOOLS_PORT: 8003
    TASKFLEET_TOOLS_URL: http://tools:8003/mcp
    TASKFLEET_WORKER_PORT: 8004
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  # Longer than TASKFLEET_DRAIN_MS.
  stop_grace_period: 30s

x-probe: &probe
  interval: 10s
  timeout: 5s
  start_period: 30s

services:
  postgres:
    image: pgvector/pgvector:pg18
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: fleet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    restart: unless-stopped
    healthcheck:
      <<: *probe
      # Over TCP, because the server that sets up a new volume listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fleet]

  # It keeps nothing on disk: what a restart loses is sent again from Postgres.
  redis:
    image: redis:8
    command: [redis-server, --requirepass, "${REDIS_PASSWORD}", --maxmemory-policy, noeviction, --save, ""]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    restart: unless-stopped
    healthcheck:
      <<: *probe
      test: [CMD, redis-cli, ping]

  migrate:
    <<: *role
    command: [migrate, --sample-data]
    depends_on:
      postgres: { condition: service_healthy }
    restart: "no"

  gateway:
    <<: *role
    command: [gateway]
    # Keys travel in the clear, so put a TLS proxy before it.
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *probe
      test: [CMD, node, -e, "fetch('http://127.0.0.1:8000/ready').then((r) => process.exit(r.ok ? 0 : 1))"]

  tools:
    <<: *role
    command: [tools]
    healthcheck:
      <<: *probe
      test: [CMD, node, -e, "fetch('http://127.0.0.1:8003/ready').then((r) => process.exit(r.ok ? 0 : 1))"]

  worker:
    <<: *role
    command: [worker]
    healthcheck:
      <<: *probe
      test: [CMD, node, -e, "fetch('http://127.0.0.1:8004/ready').then((r) => process.exit(r.ok ? 0 : 1))"]

volumes:
  postgres:
