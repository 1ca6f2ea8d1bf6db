/** The tables of the state store that hold a tenant's data. */

export const TABLES = ["queue", "results", "logs", "usage"] as const;
export type TableName = (typeof TABLES)[number];
