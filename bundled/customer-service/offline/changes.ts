import type { Script } from "../../offline/script.ts";
import { Changes } from "../customer-tools.ts";
import { EMAIL } from "./which-customer.ts";

export const CHANGE = /\b(update|change|set|edit|correct|modify|replace|rename|switch|my new)\b|改|更新|换|设[为置]/i;
const CLOSE =
  /\b(close|delete|disable|deactivate|terminate|cancel|shut down)\b[^,.]*\b(account|customer)\b|注销|(停用|禁用|关闭)(?!的|客户\W*$)/i;
const REOPEN =
  /\b(reopen|reactivate|activate|enable) (\w+ )?(account|customer)\b|(启用|激活)[^,。]{0,4}(账[户号]|客户)|账[户号](重新)?(启用|激活)/i;
const BECOMES = String.raw`(?:\bto|\bis(?: now)?|\bwith|[为成是到:])\s*["“]?`;
/** "My phone is 555-0101" tells the old value, unless it says "new" or "now". "Change it to" may follow. */
const STATED = /^(?:\S+(?: number| address)? is (?!now)|..(?:号码?|地址)?是)/i;
const NEW = /\bnew $|新的?$/i;
const REPLACED = String.raw`(?:\b(?:it|that) (?:to|with)|[改换][为成到])\s*["“]?`;

const fields = [
  { field: "email", named: /\be-?mail\b|邮箱|邮件/i, value: EMAIL.source, label: "邮箱" },
  {
    field: "phone",
    named: /\b((tele)?phone|mobile)\b|电话|手机/i,
    value: String.raw`\+?[\d(][\d ().-]{3,}\d`,
    label: "电话",
  },
  {
    field: "name",
    named: /\b(re)?name\b|姓名|名字/i,
    value: String.raw`(?:(?! and | for |并|然后)[\p{L}' -])+`,
    label: "姓名",
  },
] as const;

/** The changes that the request asks for. It asks for a value that is missing, and before it changes a status. */
export function changesIn(script: Script): Changes {
  const { text, say, ask } = script;
  const changes: Changes = {};
  const mentions = CHANGE.test(text) ? mentionsIn(text) : [];
  for (const { field, value, label, words, isStated } of mentions) {
    const after = (lead: string, said: string) => new RegExp(`${lead}(${value})`, "iu").exec(said)?.[1];
    const valid = (found: string | undefined) => Changes.shape[field].safeParse(found?.trim()).data;
    const given = valid(after(isStated ? REPLACED : BECOMES, words));
    if (isStated && !given && mentions.length > 1) continue;
    const read = (answer: string) => valid(after(BECOMES, answer) ?? after("", answer));
    changes[field] = given ?? ask(say(`What is the new ${field}?`, `新的${label}是什么？`), read);
  }
  if (REOPEN.test(text) || /\bstatus\b.* to active\b/i.test(text)) {
    if (ask(say("Activate this account? (yes or no)", "确定要启用这个账户吗？（是/否）"), yesOrNo))
      changes.status = "active";
  } else if (CLOSE.test(text) || /\bstatus\b.* to disabled\b/i.test(text)) {
    if (ask(say("Disable this account? (yes or no)", "确定要停用这个账户吗？（是/否）"), yesOrNo))
      changes.status = "disabled";
  }
  return changes;
}

/** Each field that the text names, with its words up to the next such field. */
function mentionsIn(text: string) {
  const withoutAddresses = text.replaceAll(EMAIL, (address) => "_".repeat(address.length));
  const named = fields
    .map((field) => ({ ...field, at: withoutAddresses.search(field.named) }))
    .filter(({ at }) => at >= 0);
  return named.map(({ at, ...field }) => {
    const words = text.slice(at, Math.min(...named.map((other) => (other.at > at ? other.at : text.length))));
    return { ...field, words, isStated: STATED.test(words) && !NEW.test(text.slice(0, at)) };
  });
}

function yesOrNo(answer: string): boolean | undefined {
  if (/\b(no|not|don't)\b|[不否别]/i.test(answer)) return false;
  return /^(y|yes|yeah|ok|okay|sure|confirm)\b|^(是|对|好|确[定认])/i.test(answer) ? true : undefined;
}
