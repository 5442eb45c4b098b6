import { useEffect, useState } from "react";
import { roughly } from "./figures.ts";

function useNow(): number {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1_000);
    return () => clearInterval(timer);
  }, []);
  return now;
}

/** "3 min ago" or "in 2 d", with the exact time on hover. */
export function Relative({ time }: { time: string }) {
  const past = useNow() - Date.parse(time);
  const words = Math.abs(past) < 2_000 ? "now" : past > 0 ? `${roughly(past)} ago` : `in ${roughly(-past)}`;
  return <Time time={time} words={words} />;
}

export function Elapsed({ since }: { since: string }) {
  return <Time time={since} words={roughly(useNow() - Date.parse(since))} />;
}

export function Time({ time, words }: { time: string; words?: string }) {
  const exact = new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  return (
    <time dateTime={time} title={words ? exact : time}>
      {words ?? exact}
    </time>
  );
}
