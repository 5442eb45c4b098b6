import type { Say } from "../../offline/language.ts";
import type { Customer } from "../customer-tools.ts";
import type { Tickets } from "../ticket-tools.ts";

export const errorsInChinese = {
  unknown_customer: "没有这个 ID 的客户。",
  other_customer: "本次会话只能访问您本人的客户资料。",
};

export const PARTIAL = /^(This list is partial|此列表不完整)/m;

const chinese = {
  active: "活跃",
  disabled: "已停用",
  open: "未解决",
  in_progress: "处理中",
  resolved: "已解决",
  low: "低",
  medium: "中",
  high: "高",
};

export function word(say: Say, value: keyof typeof chinese): string {
  return say(value.replace("_", " "), chinese[value]);
}

export function report(say: Say, lines: string[]): string {
  return [...lines, "", say("(Sample data.)", "（示例数据）")].join("\n");
}

export function customerLine(say: Say, { id, name, email, phone, status }: Customer): string {
  const fields = [name, email, phone, word(say, status)].filter(Boolean);
  return say(`Customer ${id}: ${fields.join(", ")}`, `客户 ${id}：${fields.join("，")}`);
}

export function ticketLines(say: Say, { tickets, total }: Tickets): string[] {
  if (total === 0) return [say("There are no such tickets.", "没有符合条件的工单。")];
  const lines = tickets.map(({ id, customer_id, customer_name, issue, status, priority }) => {
    const [state, rank, line] = [word(say, status), word(say, priority), issue.replaceAll(/\s+/g, " ")];
    return say(
      `- Ticket #${id}, ${customer_name} (ID ${customer_id}): ${line} (${state}, ${rank} priority)`,
      `- 工单 #${id}，${customer_name}（ID ${customer_id}）：${line}（${state}，${rank}优先级）`,
    );
  });
  return [...lines, ...partialLines(say, tickets.length, total)];
}

export function partialLines(say: Say, shown: number, total: number): string[] {
  if (shown >= total) return [];
  return [say(`This list is partial: ${shown} of ${total}.`, `此列表不完整：共 ${total} 条，仅列出 ${shown} 条。`)];
}
