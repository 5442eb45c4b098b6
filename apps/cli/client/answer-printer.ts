import { printable } from "./print.ts";

export interface AnswerPrinter {
  /** Takes a token, or with the offset 0 the whole answer so far. */
  write(offset: number, text: string): void;
  /** Ends the line, so that something else can be shown. */
  breakLine(): void;
}

/** Printed text cannot be taken back, so an answer that starts afresh is printed again only if it differs. */
export function createAnswerPrinter(): AnswerPrinter {
  let answer = "";
  let printed = "";
  let midLine = false;

  function breakLine(): void {
    if (midLine) process.stdout.write("\n");
    midLine = false;
  }

  return {
    breakLine,
    write(offset, text) {
      answer = answer.slice(0, offset) + text;
      if (printed.startsWith(answer)) return;
      if (!answer.startsWith(printed)) {
        breakLine();
        printed = "";
      }
      process.stdout.write(printable(answer.slice(printed.length)));
      printed = answer;
      midLine = !answer.endsWith("\n");
    },
  };
}
