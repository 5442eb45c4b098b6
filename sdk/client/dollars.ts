/** A cost for a person to read: to the cent from a dollar up, and to three figures below, since a call costs far less. */
export function dollars(usd: number | null): string {
  if (usd === null) return "unknown";
  const digits =
    Number(usd.toPrecision(3)) >= 1 || usd === 0 ? {} : { minimumSignificantDigits: 2, maximumSignificantDigits: 3 };
  return usd.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}
