import { z } from "zod";

export const MAX_DOCUMENT_LENGTH = 1_000_000;

export const Source = z
  .string()
  .min(1)
  .max(500)
  .refine((source) => !/[\p{Cc}\p{Cs}]/u.test(source), "Must not hold control characters or broken Unicode");

export const NewDocument = z
  .strictObject({
    source: Source.meta({ description: "What answers cite. A document replaces the one with the same source." }),
    title: z.string().max(500).optional(),
    text: z
      .string()
      .max(MAX_DOCUMENT_LENGTH, `A document may have ${MAX_DOCUMENT_LENGTH} characters: split it`)
      .regex(/[\p{L}\p{N}]/u, "The document has no text")
      .meta({ description: "A form feed starts a new page." }),
  })
  .meta({ id: "NewDocument", example: { source: "handbook/leave.md", text: "Staff have 25 days of leave a year." } });
export type NewDocument = z.infer<typeof NewDocument>;

export const KnowledgeDocument = z
  .object({ source: z.string(), title: z.string().nullable(), passages: z.int(), addedAt: z.string() })
  .meta({ id: "KnowledgeDocument" });
export type KnowledgeDocument = z.infer<typeof KnowledgeDocument>;

export const AddedDocument = KnowledgeDocument.extend({
  change: z.enum(["added", "replaced", "unchanged"]),
  note: z.string().optional().meta({ description: "Why its passages could not be embedded." }),
});
export type AddedDocument = z.infer<typeof AddedDocument>;

export const KnowledgeResults = z.object({
  method: z.enum(["bm25", "hybrid"]),
  note: z.string().optional().meta({ description: "Why the search was by keywords alone, wholly or in part." }),
  passages: z.array(
    z.object({
      source: z.string(),
      title: z.string().nullable(),
      page: z.int().nullable(),
      text: z.string(),
      score: z.number(),
    }),
  ),
});
export type KnowledgeResults = z.infer<typeof KnowledgeResults>;
