/**
 * Detects a change of a Secret or ConfigMap that the kubelet gives to a Deployment's pods. The Deployment records
 * the versions that the executor has seen, and when one last changed. That time goes into the pod template, so a
 * change replaces the pods. The first record changes no template, so an upgrade or a restore replaces no pod.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { RESERVED_SECRETS } from "../../api/names.ts";
import { isRecord, parseJson } from "../../base/data.ts";
import type { KubeObject, Stored } from "../../kube/objects.ts";
import { podReferences, type KubeletReference } from "../pool/kubelet-references.ts";

/** On a Deployment: its UID, and the resourceVersion of each object that its pods read. */
export const REFERENCE_VERSIONS = "cladding.dev/reference-versions";

/** On a Deployment, and from there on its pods: when one of those objects last changed. */
export const REFERENCES_CHANGED_AT = "cladding.dev/references-changed-at";

/** The version of an optional object that does not exist. */
const ABSENT = "";

/** Returns the references in a Deployment's pod template, except for those of the fetcher's keys and token. */
export function referencesIn({ spec }: Deployment): KubeletReference[] {
  return podReferences(spec?.template.spec ?? {}).filter(({ kind, name }) =>
    kind === "Secret" ? !RESERVED_SECRETS.includes(name) : name !== "kube-root-ca.crt",
  );
}

/** Returns the latest change that these Deployments know of. A new Deployment has it only in its template. */
export function changedAtOf(deployments: Deployment[]): string | undefined {
  return deployments
    .flatMap((each) => [each, each.spec?.template])
    .flatMap((each) => each?.metadata?.annotations?.[REFERENCES_CHANGED_AT] ?? [])
    .sort()
    .at(-1);
}

export function changedAtAnnotation(changedAt: string | undefined): Record<string, string> {
  return changedAt ? { [REFERENCES_CHANGED_AT]: changedAt } : {};
}

/** Returns whether a pod was created for the objects as they have been since `changedAt`. */
export function hasCurrentReferences({ metadata }: KubeObject, changedAt: string | undefined): boolean {
  return (metadata?.annotations?.[REFERENCES_CHANGED_AT] ?? "") >= (changedAt ?? "");
}

/** A reference, with the resourceVersion of its object if that exists. */
export type ObservedReference = KubeletReference & { version?: string };

/** Returns the annotations that bring the Deployment's record up to date, or `undefined` if it is. */
export function recordUpdate(
  deployment: Stored<Deployment>,
  references: ObservedReference[],
  now: number,
): Record<string, string | null> | undefined {
  const { uid, annotations = {} } = deployment.metadata;
  const stored = parseJson(annotations[REFERENCE_VERSIONS] ?? "");
  // A restored Deployment has another UID. Its pods are new, and every resourceVersion in its record is void.
  const recorded = isRecord(stored) && stored.uid === uid ? stored : {};
  const required = new Set(references.filter(({ optional }) => !optional).map(keyOfReference));
  const versions = references.map((reference): [string, unknown] => {
    const key = keyOfReference(reference);
    // No pod can start without a required object, so the change counts only when the object is back.
    return [key, reference.version ?? (required.has(key) ? recorded[key] : ABSENT)];
  });
  const record = versions.length > 0 ? JSON.stringify({ uid, ...Object.fromEntries(versions) }) : undefined;
  if (record === annotations[REFERENCE_VERSIONS]) return undefined;

  const hasChanged = versions.some(([key, version]) => key in recorded && recorded[key] !== version);
  // The clock of an earlier leader may have been ahead.
  const changedAt = new Date(Math.max(now, (Date.parse(changedAtOf([deployment]) ?? "") || 0) + 1));
  return {
    [REFERENCE_VERSIONS]: record ?? null,
    ...(hasChanged && changedAtAnnotation(changedAt.toISOString())),
  };
}

function keyOfReference({ kind, name }: KubeletReference): string {
  return `${kind}/${name}`;
}
