const CIRCLE = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18Z";

const PATHS = {
  alert: "M12 4 2.5 20h19L12 4ZM12 10v4.5M12 17.3v.2",
  approvals: "M12 3 4.5 6v6c0 4.4 3 7.6 7.5 9 4.5-1.4 7.5-4.6 7.5-9V6L12 3ZM9 12l2.2 2.2L15.2 10",
  book: "M5 18.5V6a2 2 0 0 1 2-2h12v12H7.5a2.5 2.5 0 0 0 0 5H19M9.5 8.5h5",
  chat: "M6 4.5h12a2.5 2.5 0 0 1 2.5 2.5v7a2.5 2.5 0 0 1-2.5 2.5h-6L7 20.5v-4H6A2.5 2.5 0 0 1 3.5 14V7A2.5 2.5 0 0 1 6 4.5Z",
  check: "m5 12.5 4.5 4.5L19 7.5",
  chevron: "m9.5 6 6 6-6 6",
  clock: `${CIRCLE}M12 7.5V12l3 2`,
  cross: "m6.5 6.5 11 11M17.5 6.5l-11 11",
  delegate: "M6 4v7a4 4 0 0 0 4 4h9M15 11l4 4-4 4",
  external: "M14 5h5v5M19 5l-8 8M10 6H6v12h12v-4",
  fleet: "M3 12h4l3-7.5 4 15 3-7.5h4",
  handoff: "M4 12h15M14 7l5 5-5 5",
  info: `${CIRCLE}M12 11v5M12 7.8V8`,
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
  moon: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5Z",
  pause: "M9 6v12M15 6v12",
  play: "M8 5.5v13l10.5-6.5L8 5.5Z",
  plus: "M12 5v14M5 12h14",
  retry: "M19.5 12a7.5 7.5 0 1 1-2.4-5.5L19.5 9M19.5 4v5h-5",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13ZM15.5 15.5 20 20",
  send: "M12 19V5.5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7Z",
  sun: "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8ZM12 2.5v2M12 19.5v2M2.5 12h2M19.5 12h2M5.3 5.3l1.4 1.4M17.3 17.3l1.4 1.4M5.3 18.7l1.4-1.4M17.3 6.7l1.4-1.4",
  tasks: "M4 6h9M8 12h12M12 18h6",
  thought: "M12 4l1.9 6.1L20 12l-6.1 1.9L12 20l-1.9-6.1L4 12l6.1-1.9L12 4Z",
  tool: "m8.5 7.5-4.5 4.5 4.5 4.5M15.5 7.5 20 12l-4.5 4.5",
  webhooks: "M20.5 3.5 3.5 10.5l7 3 3 7 7-17ZM10.5 13.5l4-4",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg className={`icon icon-${name}`} viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
