import type { z } from "zod";
import { remember, type Tool } from "../../../sdk/index.ts";
import type { Say } from "../../offline/language.ts";
import { chartGenerator } from "../tools/chart.ts";
import { dataCleaner } from "../tools/data-cleaner.ts";
import { fileSystem } from "../tools/files.ts";
import { httpRequest } from "../tools/http-request.ts";
import { knowledgeSearch } from "../tools/knowledge.ts";
import { pythonSandbox } from "../tools/python.ts";
import { sqlChange } from "../tools/sql/change.ts";
import { sqlQuery } from "../tools/sql/query.ts";
import { webSearch } from "../tools/web-search.ts";
import { isRejected, type Result } from "../worksheet.ts";

type Part = string | false | undefined;

/** A result, in words and Markdown. */
export function wordingOf(result: Result, say: Say): string {
  const { error, comment, editedArguments, shortened } = result;
  const failure = isRejected(result)
    ? say("The call was not approved, and nothing was changed.", "该操作未获批准，没有做任何更改。")
    : error && `${say(`${result.tool} failed:`, `${result.tool} 出错：`)}\n${block(error.message)}`;
  const parts = [
    editedArguments !== undefined &&
      say("The approver changed the call to:\n", "审批人将调用改为：\n") + block(editedArguments),
    ...(failure ? [failure] : outputParts(result, say)),
    shortened && say("This is only a part of the result.", "以上只是部分结果。"),
    comment && say(`The approver's comment: ${comment}`, `审批人的意见：${comment}`),
  ];
  return parts.filter(Boolean).join("\n\n");
}

function outputParts(result: Result, say: Say): Part[] {
  const of = <Output extends z.ZodObject>(
    tool: Tool<z.ZodObject, Output>,
    word: (output: z.output<Output>) => Part[],
  ) => {
    const output = result.tool === tool.name ? tool.output.safeParse(result.output).data : undefined;
    return output && word(output);
  };
  const more = say("There is more than is shown here.", "还有更多内容未显示。");
  const nothing = say("Nothing was found.", "没有找到结果。");
  return (
    of(sqlQuery, ({ columns, rows, truncated, sample_data }) => [
      rows.length > 0 ? table(columns, rows) : nothing,
      truncated && more,
      sample_data && say("This is sample data.", "以上为示例数据。"),
    ]) ??
    of(sqlChange, ({ command, row_count, columns, rows }) => [
      say(`${command} changed ${row_count} row${row_count === 1 ? "" : "s"}.`, `${command} 更改了 ${row_count} 行。`),
      rows.length > 0 && table(columns, rows),
    ]) ??
    of(pythonSandbox, ({ printed, truncated, result: value }) => [
      printed && block(printed.trimEnd()),
      truncated && more,
      (value !== null || !printed) && `${say("Result:", "结果：")}\n${block(JSON.stringify(value))}`,
    ]) ??
    of(knowledgeSearch, ({ passages, method }) => [
      ...passages.map(({ source, title, page, text }) => {
        const place = [title, source, page && say(`page ${page}`, `第 ${page} 页`)].filter(Boolean).join(" · ");
        return `**${place}**\n${text.replaceAll(/^/gm, "> ")}`;
      }),
      passages.length === 0 && nothing,
      method === "bm25" && say("Searched by keywords (BM25) alone.", "仅按关键词（BM25）搜索。"),
    ]) ??
    of(webSearch, ({ results }) => [
      results.map(({ title, url, snippet }) => `- ${title} (${url})\n  ${snippet}`).join("\n") || nothing,
    ]) ??
    of(fileSystem, ({ path, content, files, characters, next_offset }) => {
      if (files) return [files.map((file) => `- ${file.path}`).join("\n") || nothing];
      if (content !== undefined) return [block(content), next_offset !== undefined && more];
      return [say(`Wrote ${characters} characters to ${path}.`, `已向 ${path} 写入 ${characters} 个字符。`)];
    }) ??
    of(chartGenerator, () => [say("The chart is attached.", "图表已附上。")]) ??
    of(dataCleaner, ({ value }) => [block(value)]) ??
    of(httpRequest, ({ status, body, truncated }) => [`HTTP ${status}`, block(body), truncated && more]) ??
    of(remember, () => [say("I will remember that.", "已记住。")]) ?? [block(result.output)]
  );
}

function table(columns: string[], rows: unknown[][]): string {
  const cell = (value: unknown): string =>
    (typeof value === "string" ? value : JSON.stringify(value)).replaceAll("|", "\\|").replaceAll(/\s+/g, " ");
  return [columns, columns.map(() => "---"), ...rows].map((row) => `| ${row.map(cell).join(" | ")} |`).join("\n");
}

/** Its fence is longer than any run of backticks inside it. */
function block(value: unknown): string {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  const fence = "`".repeat(Math.max(2, ...(text.match(/`+/g) ?? []).map(({ length }) => length)) + 1);
  return `${fence}${typeof value === "string" ? "" : "json"}\n${text}\n${fence}`;
}
