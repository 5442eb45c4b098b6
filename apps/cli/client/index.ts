import { InvalidArgumentError, Option, type Command } from "commander";
import { Overlap } from "../../../sdk/client/schedules.ts";
import { ApprovalState } from "../../../sdk/client/schemas.ts";
import { approveCommand, listApprovalsCommand, rejectCommand } from "./approvals.ts";
import { askCommand, chatCommand } from "./ask.ts";
import { listContextsCommand } from "./contexts.ts";
import { jsonObject, jsonValue } from "./json-options.ts";
import * as documents from "./knowledge/commands.ts";
import { BASIC_EXIT_CODES_HELP, EXIT_CODES_HELP, withClient } from "./run.ts";
import * as scheduling from "./schedules.ts";
import * as items from "./store-items.ts";
import { filtering } from "./task-filters.ts";
import { cancelCommand, listTasksCommand, retryCommand, showCommand, signalCommand } from "./tasks.ts";
import { traceCommand } from "./trace.ts";
import { addWebhookSecretCommands } from "./webhook-secret.ts";

/** The commands that talk to a running gateway. */
export function addClientCommands(program: Command): void {
  conversing(program.command("ask"))
    .description("send a request and stream the answer")
    .argument("[text...]")
    .option("--data <json>", "for an agent that accepts data; the text may then be left out", jsonValue)
    .addOption(new Option("--task <id>", "answer this task's question").conflicts(["agent", "context", "metadata"]))
    .option("--question <id>", "with --task: answer this question or confirmation, and no later one")
    .option("--timeout <seconds>", "stop waiting after this long; the task goes on", seconds)
    .option("--json", "print the task as JSON once it ends or asks")
    .addHelpText("after", EXIT_CODES_HELP)
    .hook("preAction", (ask) => {
      if (ask.args.length === 0 && !ask.opts().data) ask.error("error: missing required argument 'text', or --data");
      if (ask.opts().question && !ask.opts().task) ask.error("error: option '--question' needs --task");
    })
    .action(withClient(askCommand));
  conversing(program.command("chat"))
    .description("hold a conversation, a line at a time")
    .option("--json", "print each task as one line of JSON")
    .addHelpText("after", BASIC_EXIT_CODES_HELP)
    .action(withClient(chatCommand));

  const tasks = program
    .command("tasks")
    .description("list, show, cancel and retry tasks")
    .addHelpText("afterAll", BASIC_EXIT_CODES_HELP);
  filtering(listing(tasks, "list tasks, newest first")).action(withClient(listTasksCommand));
  acting(tasks, "show", "show a task").action(withClient(showCommand));
  actingOnAny(tasks, "cancel", "cancel a task and its descendants, or all that fit the filters").action(
    withClient(cancelCommand),
  );
  actingOnAny(tasks, "retry", "go on from a failed task, or from all that fit the filters, repeating no effect").action(
    withClient(retryCommand),
  );

  const contexts = program.command("contexts").description("list conversations");
  listing(contexts, "list your conversations, the latest first")
    .option("--agent <name>", "only those that began with this agent")
    .option("--user <id>", "those that this person began, in place of your own")
    .action(withClient(listContextsCommand));

  program
    .command("signal")
    .description("wake the oldest task that waits for a signal of this name, or the next that does")
    .argument("<name>")
    .option("--data <json>", "what the task is given", jsonObject)
    .option("--task <id>", "only this task, or with a root's id its tree, may take it")
    .option("--key <key>", "an idempotency key: the same one sends the signal only once")
    .option("--json", "print the signal as JSON")
    .addHelpText("after", BASIC_EXIT_CODES_HELP)
    .action(withClient(signalCommand));

  program
    .command("trace")
    .description("export a task's waits, model calls and tool calls as JSON; at a terminal, draw them")
    .argument("<id>")
    .option("--out <file>", "write the JSON to this file, for `taskfleet replay`")
    .option("--json", "print JSON, at a terminal too")
    .addOption(new Option("--waterfall", "draw it, in a pipe too").conflicts(["json", "out"]))
    .addHelpText("after", BASIC_EXIT_CODES_HELP)
    .action(withClient(traceCommand));

  const approvals = program
    .command("approvals")
    .description("list and decide the calls that wait for a person")
    .addHelpText("afterAll", BASIC_EXIT_CODES_HELP);
  listing(approvals, "list approvals, newest first")
    .addOption(
      new Option("--state <state>", "only those in this state")
        .choices([...ApprovalState.options, "all"])
        .default("pending"),
    )
    .option("--task <id>", "only those of this task and its descendants")
    .option("--may-decide", "only those that you may decide")
    .option("--confirmations", "also those that wait for a task's caller")
    .action(withClient(listApprovalsCommand));
  acting(approvals, "approve", "let a call run, or run again if its outcome is unknown")
    .option("--arguments <json>", "run it with these arguments instead", jsonObject)
    .addOption(
      new Option(
        "--result <json>",
        "do not run it, and take this as its result: for an unknown outcome, or a review that allows it",
      )
        .argParser(jsonValue)
        .conflicts("arguments"),
    )
    .option("--comment <text>", "recorded, and shown to the agent")
    .action(withClient(approveCommand));
  acting(approvals, "reject", "refuse a call")
    .option("--comment <text>", "recorded, and shown to the agent")
    .action(withClient(rejectCommand));

  addScheduleCommands(program);
  addWebhookSecretCommands(program);

  const knowledge = program.command("knowledge").description("add, list and remove the documents that agents search");
  knowledge
    .command("add")
    .description("add Markdown, text, CSV, HTML, PDF, DOCX and XLSX files, or replace those that have changed")
    .argument("<path...>", "files and folders")
    .option("--json", "print {items, failed}")
    .action(withClient(documents.addCommand));
  listing(knowledge, "list documents").action(withClient(documents.listCommand));
  knowledge
    .command("remove")
    .description("remove documents")
    .argument("<source...>")
    .option("--json", "print {items, failed}")
    .action(withClient(documents.removeCommand));

  const store = program.command("store").description("list and delete what graphs have put in config.store");
  listing(store, "list the items in a namespace and below it, oldest first")
    .argument("[namespace]", "its labels with dots between them, such as memories.ada")
    .action(withClient(items.listCommand));
  acting(store, "delete", "delete all the items in a namespace and below it", "<namespace>")
    .option("--key <key>", "only this item of that very namespace")
    .action(withClient(items.deleteCommand));
}

function addScheduleCommands(program: Command): void {
  const schedules = program
    .command("schedules")
    .description("list, create, pause and run the schedules that make tasks at set times")
    .addHelpText("afterAll", BASIC_EXIT_CODES_HELP);
  const named = (name: string, description: string): Command => acting(schedules, name, description, "<name>");
  const defining = (name: string, description: string): Command =>
    named(name, description)
      .requiredOption("--cron <line>", 'in quotes, such as "0 8 * * mon-fri" or @daily')
      .option("--timezone <zone>", "such as Europe/Berlin; default: the fleet's")
      .requiredOption("--agent <name>", "the agent that its tasks go to")
      .option("--text <text>", "what each task asks")
      .option("--data <json>", "each task's data", jsonObject)
      .option("--metadata <json>", "each task's metadata", jsonObject)
      .addOption(new Option("--overlap <rule>", "while the last task is open; default: skip").choices(Overlap.options));
  listing(schedules, "list schedules, with their next and last ticks")
    .option("--agent <name>", "only this agent's")
    .action(withClient(scheduling.listCommand));
  named("show", "show a schedule and its latest tasks").action(withClient(scheduling.showCommand));
  defining("create", "create a schedule").action(withClient(scheduling.createCommand));
  defining("replace", "replace all of a schedule's options").action(withClient(scheduling.replaceCommand));
  named("delete", "delete a schedule; its tasks go on").action(withClient(scheduling.deleteCommand));
  named("pause", "make no tasks until it is resumed").action(withClient(scheduling.pauseCommand));
  named("resume", "go on from the next tick, running no missed one").action(withClient(scheduling.resumeCommand));
  named("run", "make its task now")
    .option("--key <key>", "an idempotency key: the same one makes only one task")
    .action(withClient(scheduling.runCommand));
}

function conversing(command: Command): Command {
  return command
    .option("--agent <name>", "default: the fleet's first agent")
    .option("--context <id>", "the conversation to go on with")
    .option("--metadata <json>", `for agents and tools, such as '{"customerId": 1}'`, jsonObject)
    .option("--verbose", "show thoughts, delegations and tool calls on stderr");
}

function listing(parent: Command, description: string): Command {
  return parent
    .command("list")
    .description(description)
    .option("--limit <n>", "the most to list, up to 200", Number, 20)
    .option("--cursor <cursor>", "go on from an earlier page")
    .option("--json", "print {items, nextCursor}");
}

function acting(parent: Command, name: string, description: string, target = "<id>"): Command {
  return parent.command(name).description(description).argument(target).option("--json", "print the result as JSON");
}

function actingOnAny(parent: Command, name: string, description: string): Command {
  return filtering(parent.command(name).description(description).argument("[id]"))
    .option("--dry-run", "only count the tasks that fit the filters")
    .option("--json", "print the task, or with filters {count}")
    .hook("preAction", (command) => {
      const { json: _json, dryRun, ...filters } = command.opts();
      const [hasId, hasFilter] = [command.args.length > 0, Object.keys(filters).length > 0];
      if (!hasId && !hasFilter) command.error("error: missing required argument 'id', or a filter such as --agent");
      if (hasId && (hasFilter || dryRun)) command.error("error: a task's id takes no filter, and no --dry-run");
    });
}

const MAX_TIMEOUT_SECONDS = 7 * 24 * 3600;

function seconds(text: string): number {
  const value = Number(text);
  if (value > 0 && value <= MAX_TIMEOUT_SECONDS) return value;
  throw new InvalidArgumentError("It must be a number of seconds, up to a week's.");
}
