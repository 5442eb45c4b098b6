import { Command, InvalidArgumentError, Option } from "commander";
import type { MigrateOptions } from "../launcher/launch.ts";
import { VERSION } from "../launcher/package-root.ts";
import { addClientCommands } from "./client/index.ts";
import type { Output } from "./client/print.ts";
import { setHeapGrowth } from "./heap-growth.ts";
import { addKeyCommands } from "./keys/index.ts";
import { nameList } from "./name-list.ts";
import { addUsageCommand } from "./usage-command.ts";

// Each command imports its code when it runs, so that --help and the client commands load no server.

function serverCommands(): Promise<typeof import("./server-commands.ts")> {
  setHeapGrowth("loading");
  return import("./server-commands.ts");
}

const shellEnvironment = { ...process.env };
export const program = new Command("taskfleet")
  .description("Runs fleets of AI agents: no accepted task is lost, and no write is repeated.")
  .version(VERSION)
  .addHelpText("after", "\nSettings are read from the environment and from .env.");

program
  .command("init")
  .description("write a small working project: a config, an agent, a tool and a test")
  .argument("[dir]", "its folder", ".")
  .option("--json", "print {folder, files}")
  .action(async (dir: string, options: Output) => (await import("./init-command.ts")).initCommand(dir, options));

program
  .command("start")
  .description("run every role in one process, on a local Postgres and Redis unless their URLs are set")
  .option("--watch", "reload when the project's code or .env changes")
  .addOption(readyAsJson().conflicts("watch"))
  .action(async ({ watch, json }: Output & { watch?: boolean }) => {
    if (watch) await (await import("./watch/supervisor.ts")).watchCommand(shellEnvironment);
    else await (await serverCommands()).startCommand({ json });
  });

program
  .command("gateway")
  .description("serve the task API and A2A")
  .addOption(readyAsJson())
  .action(async (options: Output) => (await serverCommands()).gatewayCommand(options));

program
  .command("worker")
  .description("run agents")
  .option("--agents <a,b>", "run only these agents", nameList)
  .option("--concurrency <n>", "the most tasks to run at once", positiveInteger)
  .addOption(readyAsJson())
  .action(async (options: Output & { agents?: string[]; concurrency?: number }) =>
    (await serverCommands()).workerCommand(options),
  );

program
  .command("tools")
  .description("serve the config's tools over MCP")
  .option("--stdio", "serve one client on stdin and stdout, starting the local services if none are running")
  .addOption(readyAsJson().conflicts("stdio"))
  .action(async ({ stdio, json }: Output & { stdio?: boolean }) => {
    const commands = await serverCommands();
    await (stdio ? commands.stdioToolsCommand() : commands.toolsCommand({ json }));
  });

program
  .command("migrate")
  .description("bring the database up to date, and register the config's agents")
  .option("--sample-data", "also load the config's sample data")
  .option("--prune", "forget the agents that the config lacks, unless they have a worker or an open task")
  .option("--json", "print {applied, pruned?}")
  .action(async (options: Output & MigrateOptions) => (await serverCommands()).migrateCommand(options));

addClientCommands(program);
addUsageCommand(program);
addKeyCommands(program);

program
  .command("replay")
  .description("run a trace again on the config's agents, with no model and no effect, and show any difference")
  .argument("<file>", "from `taskfleet trace` or TASKFLEET_TRACE_DIR")
  .option("--json", "print {matches, differences, notes}")
  .addHelpText("after", "\nExit codes: 0 it matches; 1 it differs; 2 it could not be replayed.")
  .action(async (file: string, options: Output) => (await import("./replay-command.ts")).replayCommand(file, options));

program
  .command("check")
  .description("before a deploy: replay every open task on the config's agents, and name those that would not fit")
  .option("--json", "print {tasks, incompatible, undecided}")
  .addHelpText("after", "\nExit codes: 0 no task is known not to fit; 1 some would not; 2 they could not be checked.")
  .action(async (options: Output) => (await import("./check-command.ts")).checkCommand(options));

program
  .command("doctor")
  .description("before a deploy: try a reply, a tool call and structured output on each configured model")
  .option("--json", "print {ok, models, offline}")
  .addHelpText(
    "after",
    "\nIt makes about four short calls of each model.\nExit codes: 0 no check failed; 1 some did; 2 the config or the settings could not be read.",
  )
  .action(async (options: Output) => (await import("./doctor-command.ts")).doctorCommand(options));

program
  .command("drill")
  .description("crash a throw-away fleet in every way, and check that no task is lost and no write repeated")
  .option("--tasks <n>", "how many tasks to send", positiveInteger, 300)
  .option("--seed <seed>", "gives the same tasks and order of faults again")
  .option("--together", "give each process every role, as start does")
  .option("--json", "print the report as JSON")
  .action(async (options: { tasks: number; seed?: string; together?: boolean; json?: boolean }) =>
    (await import("./drill-command.ts")).drillCommand(options),
  );

function readyAsJson(): Option {
  return new Option("--json", "once ready, print the addresses as one line of JSON");
}

function positiveInteger(value: string): number {
  if (!/^[1-9]\d{0,5}$/.test(value.trim())) throw new InvalidArgumentError("It must be from 1 to 999999.");
  return Number(value);
}
