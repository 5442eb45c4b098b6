# Postgres and Redis for development, on loopback. Put these in .env, then run `taskfleet migrate --sample-data`:
#   DATABASE_URL=postgres://taskfleet:taskfleet@127.0.0.1:54320/taskfleet
#   REDIS_URL=redis://:taskfleet@127.0.0.1:63790
name: taskfleet-services
services:
  postgres:
    image: pgvector/pgvector:pg18
    environment:
      POSTGRES_USER: taskfleet
      POSTGRES_PASSWORD: taskfleet
    ports: ["127.0.0.1:54320:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
  redis:
    image: redis:8
    command: ["redis-server", "--requirepass", "taskfleet"]
    ports: ["127.0.0.1:63790:6379"]
volumes:
  postgres:
