/** Removes anything that could be secret from a support dump. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { isRecord } from "../../../base/data.ts";
import { MIN_SECRET_LENGTH, REDACTED } from "../../../base/redact-values.ts";
import { LAST_APPLIED } from "../../../kube/metadata.ts";

/** Fields that contain code, build output, or a copy of the whole object. */
const REDACTED_FIELDS = new Set(["literal", "buildlog", "managedFields", LAST_APPLIED]);

/** Returns a function that redacts the values of these Secrets, and the credentials in any URL. */
export function scrubberFor(secrets: Secret[]): (text: string) => string {
  const spellings = secrets
    .filter(({ type }) => type !== "helm.sh/release.v1")
    .flatMap(({ data = {} }) => Object.values(data))
    .flatMap((encoded) => {
      const value = Buffer.from(encoded, "base64").toString().trim();
      return value.length < MIN_SECRET_LENGTH ? [] : [value, encoded, JSON.stringify(value).slice(1, -1)];
    });
  // Replace the longest first. If a value is part of a longer one, the rest of the longer one would remain.
  const ordered = [...new Set(spellings)].sort((a, b) => b.length - a.length);
  return (text) =>
    ordered
      .reduce((rest, spelling) => rest.replaceAll(spelling, REDACTED), text)
      .replace(/(:\/\/)[^\s/"]*@/g, `$1${REDACTED}@`)
      .replace(/(https?:\/\/[^\s?"]*\?)(?!id=)[^\s"]+/g, `$1${REDACTED}`);
}

export interface Redaction {
  scrub: (text: string) => string;
  /**
   * Whether to keep env variables and arguments. Those of Cladding's components are settings, but a tenant's
   * can be secret.
   */
  showsSettings: boolean;
}

export function redact(value: unknown, redaction: Redaction, field = ""): unknown {
  if (typeof value === "string") return redaction.scrub(value);
  if (!redaction.showsSettings && Array.isArray(value) && ["args", "command"].includes(field))
    return REDACTED;
  if (Array.isArray(value)) return value.map((item) => redact(item, redaction, field));
  if (!isRecord(value)) return value;
  const isHidden = (key: string) =>
    REDACTED_FIELDS.has(key) ||
    (!redaction.showsSettings && ["env", "httpHeaders"].includes(field) && key === "value");
  return Object.fromEntries(
    Object.entries(value).map(([key, inner]) => [
      key,
      isHidden(key) ? REDACTED : redact(inner, redaction, key),
    ]),
  );
}
