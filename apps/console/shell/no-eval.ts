import { z } from "zod";

// The page's content security policy forbids `eval`. This must run before any schema is made.
z.config({ jitless: true });
