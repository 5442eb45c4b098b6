/** The same database and options, for another login. */
export function loginUrl(databaseUrl: string, user: string, password: string): string {
  const url = new URL(databaseUrl);
  // With no database named, Postgres takes the one named after the user.
  if (url.pathname.length <= 1) url.pathname = `/${url.searchParams.get("user") ?? url.username}`;
  url.username = "";
  url.password = "";
  // As parameters, because the URL of a Unix socket has no host to put them before.
  url.searchParams.set("user", user);
  url.searchParams.set("password", password);
  return url.href;
}
