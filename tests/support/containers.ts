import { randomUUID } from "node:crypto";
import { GenericContainer, getContainerRuntimeClient, Wait, type StartedTestContainer } from "testcontainers";

export function dockerAnswers() {
  return getContainerRuntimeClient().then(
    () => true,
    () => false,
  );
}

export async function startPostgresContainer() {
  const password = randomUUID();
  const container = await new GenericContainer("pgvector/pgvector:pg18")
    .withEnvironment({ POSTGRES_USER: "taskfleet", POSTGRES_PASSWORD: password })
    .withCommand(["postgres", "-c", "max_connections=300"])
    .withExposedPorts(5432)
    // The image starts the server twice, the first time only to initialise it.
    .withWaitStrategy(Wait.forLogMessage("ready to accept connections", 2))
    .start();
  return server(container, (address) => `postgres://taskfleet:${password}@${address}/postgres`);
}

export async function startRedisContainer() {
  const password = randomUUID();
  const container = await new GenericContainer("redis:8")
    .withCommand(["redis-server", "--requirepass", password])
    .withExposedPorts(6379)
    .withWaitStrategy(Wait.forLogMessage("Ready to accept connections"))
    .start();
  return server(container, (address) => `redis://:${password}@${address}`);
}

function server(container: StartedTestContainer, url: (address: string) => string) {
  return {
    url: url(`${container.getHost()}:${container.getFirstMappedPort()}`),
    async stop() {
      await container.stop();
    },
  };
}
