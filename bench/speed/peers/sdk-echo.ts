import { InMemoryTaskStore } from "@a2a-js/sdk/server";
import { databaseStore, serveA2a } from "./a2a-server.ts";

serveA2a(process.env.STORE === "memory" ? new InMemoryTaskStore() : databaseStore(), (text) => Promise.resolve(text));
