import type { OfflineRules } from "../../../sdk/index.ts";
import { scripted, type Script } from "../../offline/script.ts";
import { cancelBooking } from "../bookings.ts";

const CANCEL = /\bcancel\b|取消|退[订票房]/i;
const REFERENCE = /\b(?:FL|HT)-[0-9A-Z]+\b/i;

const errorsInChinese = {
  unknown_city: "没有找到这个城市，未做预订。",
  unknown_flight: "没有这个航班，未做预订。",
  unknown_booking: "没有找到这个预订。",
  past_date: "这个日期已经过去了，未做预订。",
  bad_range: "离店日期早于入住日期，未做预订。",
  bad_stay: "住宿须为 1 到 30 晚，未做预订。",
  sold_out: "剩余座位或房间不足，未做预订。",
};

interface Specialty {
  words: RegExp;
  serve(script: Script): string;
  /** The other specialist, and the words of a request that is for it. */
  other: { name: string; words: RegExp };
}

/** Does its own part of a request, and hands the rest to the other specialist with a note. */
export function specialistRules(specialty: Specialty): OfflineRules {
  const { words, other } = specialty;
  return scripted((script) => {
    const { text, say, handedOver, handoff } = script;
    if (CANCEL.test(text)) return cancel(script);
    const [mine, theirs] = [words.test(text), other.words.test(text)];
    const mayHandOff = theirs && handedOver?.from !== other.name;
    if (!mine && mayHandOff)
      handoff(other.name, say(`This request is for ${other.name}.`, `这个请求应由 ${other.name} 处理。`));
    if (!mine && !handedOver && script.saidBefore.length === 0) return undefined;

    const done = script.attempt(() => specialty.serve(script));
    if (mayHandOff) handoff(other.name, done);
    return theirs && handedOver ? `${handedOver.note}\n${done}` : done;
  }, errorsInChinese);
}

function cancel({ text, say, ask, call }: Script): string {
  if (
    /\b(don't|do not|how|if|policy|(can|could|may|did) (i|we)|did you|what happens)\b|不要|别|怎么|如何|能否|能不能|了吗|(还能|可以)[^,。]*吗/i.test(
      text,
    )
  ) {
    return say(
      "Nothing was canceled. To cancel, say so with the reference.",
      "没有取消任何预订。如需取消，请给出预订号。",
    );
  }
  const read = (said: string) => REFERENCE.exec(said)?.[0];
  const given = read(text) ?? ask(say("What is the booking reference?", "请问预订号是多少？"), read);
  const { reference, already_canceled } = call(cancelBooking, { reference: given });
  if (already_canceled)
    return say(`${reference} was already canceled (sample data).`, `${reference} 此前已取消（示例数据）。`);
  return say(`${reference} is canceled (sample data).`, `已取消 ${reference}（示例数据）。`);
}
