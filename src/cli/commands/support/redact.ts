/** Takes out of a dump whatever could be secret. */
import type { Secret } from "kubernetes-types/core/v1.js";
import { isRecord } from "../../../base/data.ts";
import { LAST_APPLIED } from "../../../kube/metadata.ts";

export const REDACTED = "[redacted]";

/** Code, build output, and copies of a whole object. */
const LEFT_OUT = new Set(["literal", "buildlog", "managedFields", LAST_APPLIED]);

/** Shorter values, such as `true` or a port, would blot out much that has nothing to do with them. */
const SHORTEST_SECRET = 6;

/** Gives a function that blots out these Secrets' values wherever they turn up, and the credentials in any URL. */
export function scrubberFor(secrets: Secret[]): (text: string) => string {
  const spellings = secrets
    .filter(({ type }) => type !== "helm.sh/release.v1")
    .flatMap(({ data = {} }) => Object.values(data))
    .flatMap((encoded) => {
      const value = Buffer.from(encoded, "base64").toString().trim();
      return value.length < SHORTEST_SECRET ? [] : [value, encoded, JSON.stringify(value).slice(1, -1)];
    });
  // The longest first, or one that is part of another would leave the rest of that.
  const ordered = [...new Set(spellings)].sort((a, b) => b.length - a.length);
  return (text) =>
    ordered
      .reduce((rest, spelling) => rest.replaceAll(spelling, REDACTED), text)
      .replace(/(:\/\/)[^\s/"]*@/g, `$1${REDACTED}@`)
      .replace(/(https?:\/\/[^\s?"]*\?)(?!id=)[^\s"]+/g, `$1${REDACTED}`);
}

export interface Redaction {
  scrub: (text: string) => string;
  /** Our own components' variables and arguments are settings. A tenant's may be anything. */
  showsSettings: boolean;
}

export function redact(value: unknown, how: Redaction, field = ""): unknown {
  if (typeof value === "string") return how.scrub(value);
  if (!how.showsSettings && Array.isArray(value) && ["args", "command"].includes(field)) return REDACTED;
  if (Array.isArray(value)) return value.map((item) => redact(item, how, field));
  if (!isRecord(value)) return value;
  const isHidden = (key: string) =>
    LEFT_OUT.has(key) || (!how.showsSettings && ["env", "httpHeaders"].includes(field) && key === "value");
  return Object.fromEntries(
    Object.entries(value).map(([key, inner]) => [key, isHidden(key) ? REDACTED : redact(inner, how, key)]),
  );
}
