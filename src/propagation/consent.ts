/** What the annotations of a Secret agree to. Only names count, so consent outlives a backup and restore. */
import { keyOf, type KubeObject, type Ref } from "../kube/objects.ts";

/** Crossplane's releases wrote the shorter word, and its design the longer. */
const DOMAINS = ["propagation.crossplane.io", "propagate.crossplane.io"];

export type SourceClaim = { source: Ref } | { problem: string };

/** The source that a Secret asks to receive, or `undefined` if it asks for none. */
export function sourceOf(secret: KubeObject): SourceClaim | undefined {
  const annotations = secret.metadata?.annotations ?? {};
  const given = (field: string) => [
    ...new Set(DOMAINS.flatMap((domain) => annotations[`from.${domain}/${field}`]?.trim() || [])),
  ];
  const [[namespace, otherNamespace], [name, otherName]] = [given("namespace"), given("name")];

  if (!namespace && !name) return undefined;
  if (otherNamespace || otherName) {
    return {
      problem: "Its from.propagation and from.propagate annotations name different sources. Remove one.",
    };
  }
  if (!namespace || !name) {
    return { problem: `Add the annotation from.${DOMAINS[0]}/${name ? "namespace" : "name"}.` };
  }
  return { source: { namespace, name } };
}

/** Whether `source` lets `target` have its data. The value of an annotation decides, whatever its key ends in. */
export function allows(source: KubeObject, target: Ref): boolean {
  return Object.entries(source.metadata?.annotations ?? {}).some(
    ([key, value]) =>
      DOMAINS.some((domain) => key.startsWith(`to.${domain}/`)) && value.trim() === keyOf(target),
  );
}

/** The annotation with which a source allows `target`, in Crossplane's form: FNV-1a of namespace and name. */
export function grantFor(target: Ref): string {
  let hash = 0x811c9dc5;
  for (const byte of Buffer.from(target.namespace + target.name))
    hash = Math.imul(hash ^ byte, 0x01000193) >>> 0;
  return `to.${DOMAINS[0]}/${hash.toString(16)}=${keyOf(target)}`;
}
