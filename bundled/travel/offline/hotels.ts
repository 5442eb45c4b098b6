import { cityLabel } from "../../offline/places.ts";
import type { Script } from "../../offline/script.ts";
import { bookHotel, searchHotels } from "../hotel-tools.ts";
import { specialistRules } from "./specialist.ts";
import { FLIGHT, HOTEL, hotelNameIn, roomsIn, wantsToBook, whichHotelCity, whichStay } from "./trip.ts";

export const hotelRules = specialistRules({ words: HOTEL, serve, other: { name: "flights", words: FLIGHT } });

function serve(script: Script): string {
  const { text, say, call } = script;
  const city = whichHotelCity(script);
  const stay = whichStay(script);
  const { hotels } = call(searchHotels, { city, ...stay });
  const label = cityLabel(script, city);
  const when = say(
    `in ${label} from ${stay.check_in} to ${stay.check_out}`,
    `${label}，${stay.check_in} 入住，${stay.check_out} 离店`,
  );
  if (hotels.length === 0)
    return say(`There is no hotel in ${label} (sample data).`, `${label}没有可订的酒店（示例数据）。`);

  const lines = hotels.map(({ name, name_zh, price_cny, rooms_left }) =>
    say(
      `- ${name}, ¥${price_cny} a night, ${rooms_left} rooms left`,
      `- ${name_zh}，每晚 ¥${price_cny}，余 ${rooms_left} 间`,
    ),
  );
  const list = [say(`Hotels ${when} (sample data):`, `${when}，酒店如下（示例数据）：`), ...lines].join("\n");
  if (!wantsToBook(script)) return list;

  const named = hotels.filter(
    ({ name, name_zh }) => text.toLowerCase().includes(name.toLowerCase()) || text.includes(name_zh.slice(0, 2)),
  );
  const wanted = hotelNameIn(text);
  if (wanted && named.length === 0)
    return `${say(`I found no ${wanted}, so no hotel is booked.`, `没有找到${wanted}，未预订酒店。`)}\n${list}`;
  const rooms = roomsIn(text);
  const open = (named.length > 0 ? named : hotels).find(({ rooms_left }) => rooms_left >= rooms);
  if (!open) return `${say("Too few rooms are left, so no hotel is booked.", "剩余房间不足，未预订酒店。")}\n${list}`;

  const { reference, total_cny } = call(bookHotel, { hotel_id: open.hotel_id, ...stay, rooms });
  return say(
    `Booked ${rooms === 1 ? "a room" : `${rooms} rooms`} at the ${open.name} ${when}, ¥${total_cny}. Reference ${reference} (sample data).`,
    `已预订${open.name_zh}：${when}，${rooms} 间，¥${total_cny}。预订号 ${reference}（示例数据）。`,
  );
}
