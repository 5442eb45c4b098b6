import { SetupError } from "../launcher/environment.ts";
import { note, printJson } from "./client/print.ts";

/** As `diff` has them. */
const EXIT = { same: 0, different: 1, trouble: 2 };

interface Comparison<Report> {
  /** Runs the project's own code. */
  run(): Promise<Report>;
  /** Shows the report to a person. */
  print(report: Report): void;
  matches(report: Report): boolean;
  /** In the JSON that is printed if there is no report. */
  errorCode: string;
}

/** Runs a command that compares the project with a trace, the open tasks or a real model, and exits as `diff` does. */
export async function compareAndExit<Report extends object>(
  command: Comparison<Report>,
  json: boolean | undefined,
): Promise<never> {
  // Stdout carries the result, which a console.log in the project's code would spoil.
  const { log, info, debug } = console;
  console.log = console.info = console.debug = console.error;
  const result = await command.run().then(
    (report) => ({ report }),
    (error: unknown) => ({ error }),
  );
  Object.assign(console, { log, info, debug });

  let code = EXIT.trouble;
  if ("error" in result) {
    const { error } = result;
    if (json)
      printJson({ error: { code: command.errorCode, message: error instanceof Error ? error.message : error } });
    if (error instanceof SetupError) note(error.message);
    else console.error(error);
  } else {
    if (json) printJson(result.report);
    else command.print(result.report);
    code = command.matches(result.report) ? EXIT.same : EXIT.different;
  }
  // The project's own code may have left a timer or a connection open.
  await new Promise((flushed) => process.stdout.write("", flushed));
  process.exit(code);
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
