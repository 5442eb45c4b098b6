import type { Generated } from "kysely";
import type { Database } from "../../sdk/index.ts";

/** A `date` is written and compared as YYYY-MM-DD, and pg reads it as a `Date`. */
type Day = Date | string;

export interface Tables {
  "taskfleet_sample.flights": {
    id: string;
    origin: string;
    destination: string;
    departs: string;
    price_cny: number;
    seats: number;
  };
  "taskfleet_sample.hotels": {
    id: string;
    city: string;
    name: string;
    name_zh: string;
    price_cny: number;
    rooms: number;
  };
  "taskfleet_sample.inventory": { item: string; day: Day; remaining: number };
  "taskfleet_sample.bookings": {
    reference: string;
    tenant: string;
    user_id: string | null;
    kind: "flight" | "hotel";
    item: string;
    first_day: Day;
    last_day: Day;
    quantity: number;
    total_cny: number;
    status: Generated<"confirmed" | "canceled">;
    created_at: Generated<Date>;
  };
}

/** Every flight runs daily. A day gets its row in `inventory` with its first booking, so the data never goes out of date. */
export const migrations = {
  "sample-travel-1": `
    create schema if not exists taskfleet_sample;

    create table taskfleet_sample.flights (
      id text primary key,
      origin text not null,
      destination text not null,
      departs time not null,
      price_cny integer not null,
      seats integer not null
    );

    create table taskfleet_sample.hotels (
      id text primary key,
      city text not null,
      name text not null,
      name_zh text not null,
      price_cny integer not null,
      rooms integer not null
    );

    create table taskfleet_sample.inventory (
      item text not null,
      day date not null,
      remaining integer not null check (remaining >= 0),
      primary key (item, day)
    );

    create table taskfleet_sample.bookings (
      reference text primary key,
      tenant text not null,
      user_id text,
      kind text not null check (kind in ('flight', 'hotel')),
      item text not null,
      first_day date not null,
      last_day date not null,
      quantity integer not null,
      total_cny integer not null,
      status text not null default 'confirmed' check (status in ('confirmed', 'canceled')),
      created_at timestamptz not null default now()
    );`,
};

export async function sampleData(db: Database): Promise<void> {
  await db.query(`
    with cities (number, city, abroad) as (values
      (1, 'Beijing', 0), (2, 'Shanghai', 0), (3, 'Guangzhou', 0), (4, 'Shenzhen', 0), (5, 'Chengdu', 0),
      (6, 'London', 1), (7, 'New York', 1)
    ), flights as (
      insert into taskfleet_sample.flights
      select concat('TF', a.number, b.number, run), a.city, b.city, departs::time,
        price + 4000 * greatest(a.abroad, b.abroad), seats
      from cities a join cities b on a.number <> b.number,
        (values (1, '08:30', 880, 10), (2, '18:10', 1150, 120)) as runs (run, departs, price, seats)
      on conflict do nothing
    )
    insert into taskfleet_sample.hotels
    select concat('H', number, rank), city, name, name_zh, price, rooms
    from cities, (values (1, 'Home Inn', '如家酒店', 260, 10), (2, 'Riverside Hotel', '滨江酒店', 540, 40),
      (3, 'Grand Hotel', '环球大酒店', 1280, 80)) as hotels (rank, name, name_zh, price, rooms)
    on conflict do nothing`);
}
