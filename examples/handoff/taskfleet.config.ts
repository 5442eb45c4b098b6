import { defineAgent, defineConfig } from "taskfleet";

const frontDesk = defineAgent({
  name: "front-desk",
  description: "Takes every request first",
  examples: ["I need a copy of my invoice"],
  handoffs: ["billing"],
  instructions: "Hand anything about invoices or payments to billing, with a note. We are open from 9 to 5.",
  offline({ text }) {
    if (/invoice|payment/i.test(text)) return { handoff: "billing", note: "a question about an invoice" };
    return /open|hours/i.test(text) ? { answer: "We are open from 9 to 5." } : undefined;
  },
});

const billing = defineAgent({
  name: "billing",
  description: "Finds invoices",
  async run(ctx) {
    const lead = ctx.handedOver ? `${ctx.handedOver.from} passed on ${ctx.handedOver.note}. ` : "";
    const month = await ctx.ask(`${lead}Which month is it for?`);
    return `Your invoice for ${month.text} is at /invoices/${encodeURIComponent(month.text)}`;
  },
});

export default defineConfig({ agents: [frontDesk, billing] });
