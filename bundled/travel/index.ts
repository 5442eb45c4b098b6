import { defineAgent, defineConfig } from "../../sdk/index.ts";
import { comingDays } from "../places/days.ts";
import { cancelBooking } from "./bookings.ts";
import { bookFlight, searchFlights } from "./flight-tools.ts";
import { bookHotel, searchHotels } from "./hotel-tools.ts";
import { flightRules } from "./offline/flights.ts";
import { hotelRules } from "./offline/hotels.ts";
import { travelRules } from "./offline/travel.ts";
import { migrations, sampleData } from "./tables.ts";

const common = (
  today: string,
) => `If a city or a date is missing, or a date such as 03/04 can be read two ways, ask with ask_user.
The flights and hotels are sample data; say so. Answer in the user's language.
${comingDays(today)}`;

const specialist = (what: string, other: string, today: string) => `You search, book and cancel ${what}.
Book only when asked to, and once. Unless the user chose, book the cheapest that has room. Give the reference.
If the user also wants ${other}, do your part first, then hand off to ${other} with a note of what you booked.
If ${other} handed the task to you, do not hand it back, and repeat its booking in your answer.
${common(today)}`;

export const travel = defineAgent({
  name: "travel",
  description: "Books a trip that needs both a flight and a hotel.",
  examples: [
    "Book a flight from London to New York next Friday, and a hotel there",
    "帮我预订从北京到上海的航班，并预订如家酒店",
    "I need a hotel and a flight for my trip",
    "订明天去成都的机票和酒店",
  ],
  tags: ["flight", "fly", "hotel", "room", "航班", "机票", "酒店"],
  delegates: ["flights", "hotels"],
  maxToolCalls: 2,
  instructions: ({
    today,
  }) => `You arrange trips. Delegate the flight to flights, and then the hotel to hotels, once each.
Each sees only the text that you send, so give it the cities and the dates, and nothing of the other's part.
Report both references. If a part failed, say exactly which, and what is booked.
${common(today)}`,
  offline: travelRules,
});

export const flights = defineAgent({
  name: "flights",
  description: "Searches, books and cancels flights.",
  examples: [
    "Find flights from Beijing to London tomorrow",
    "订一张后天从上海飞深圳的机票",
    "Book two seats on a plane to New York",
    "I want a one-way ticket, flying out on Monday",
    "How much is a round trip to Chengdu?",
    "Buy tickets for my holiday, leaving on the 3rd",
    "Cancel flight booking FL-0A1B2C3D4E",
    "查一下去广州的航班",
  ],
  tags: `flight, fly, flying, plane, airline, airfare, fare, airport, travel, trip, oneway, roundtrip, way ticket, 航班, 机票, 飞机`.split(
    /,\s+/,
  ),
  tools: [searchFlights, bookFlight, cancelBooking],
  handoffs: ["hotels"],
  instructions: ({ today }) => specialist("flights", "hotels", today),
  offline: flightRules,
});

export const hotels = defineAgent({
  name: "hotels",
  description: "Searches, books and cancels hotel rooms.",
  examples: [
    "Book a hotel in Shanghai tomorrow for two nights",
    "查一下北京这周末的酒店",
    "Reserve a room at the Home Inn",
    "Find me somewhere to stay in London",
    "Is there a vacancy, and can I make a reservation?",
    "Cancel hotel booking HT-0A1B2C3D4E",
    "在成都订一间房，住三晚",
    "推荐一家价格便宜的酒店住宿",
  ],
  tags: `hotel, room, stay, to stay, motel, hostel, lodging, accommodation, 酒店, 宾馆, 旅馆, 民宿, 住宿, 入住, 房间`.split(
    /,\s+/,
  ),
  tools: [searchHotels, bookHotel, cancelBooking],
  handoffs: ["flights"],
  instructions: ({ today }) => specialist("hotels", "flights", today),
  offline: hotelRules,
});

export const travelConfig = defineConfig({ agents: [travel, flights, hotels], migrations, sampleData });
