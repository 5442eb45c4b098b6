export interface Scene {
  agent: string;
  shows: string;
  text: string;
  /** What the user types, in turn, at each question or approval. */
  replies?: string[];
}

const trip = "Book a flight from Beijing to Shanghai tomorrow, and a hotel there";

export const scenes: Scene[] = [
  { agent: "echo", shows: "a task goes through the queue and comes back", text: "Hello, fleet" },
  { agent: "customer-data", shows: "a tool reads Postgres", text: "Get customer information for ID 1" },
  { agent: "support", shows: "a write happens once", text: "Open a ticket for customer 2: the app crashes at login" },
  {
    agent: "router",
    shows: "agents negotiate, and the task waits for an answer",
    text: "I've been charged twice, please refund immediately!",
    replies: ["12345"],
  },
  { agent: "weather", shows: "a question in the caller's language", text: "今天天气如何", replies: ["北京"] },
  {
    agent: "city",
    shows: "several tools and a skill",
    text: "I'm in Shanghai this weekend. Plan two days around the weather",
  },
  { agent: "travel", shows: "a supervisor with two child tasks", text: trip },
  { agent: "flights", shows: "one task changes hands", text: trip },
  { agent: "hotels", shows: "a specialist on its own", text: "Book a hotel in Shanghai", replies: ["tomorrow"] },
  {
    agent: "analyst",
    shows: "a write waits for approval",
    text: "Run this SQL: UPDATE sales SET units = 20 WHERE id = 1",
    replies: ["yes"],
  },
];
