import express, { type Express } from "express";
import { z } from "zod";

export const databaseUrl = z.string().parse(process.env.DATABASE_URL);

/** Listens on a free port, and tells the benchmark where. */
export function serve(addRoutes: (app: Express) => void): void {
  const app = express();
  addRoutes(app);
  const server = app.listen(0, "127.0.0.1", () => {
    process.send?.(`http://127.0.0.1:${z.object({ port: z.number() }).parse(server.address()).port}/`);
  });
  process.once("disconnect", () => process.exit());
}
