/** Recognizes the tools that keep an object equal to a file, and so undo a change made with a command. */

import { SPEC_UID_ANNOTATION } from "../../api/canary-alias.ts";
import type { KubeObject } from "../../kube/objects.ts";

/** The annotations that make an object belong to a spec directory. */
export const SPEC_OWNER = { name: "fission-name", uid: SPEC_UID_ANNOTATION } as const;

export function belongsToSpecs({ metadata }: KubeObject): boolean {
  return Boolean(metadata?.annotations?.[SPEC_OWNER.uid]);
}

/** Returns what will write the object again, as the subject of a sentence, or `undefined` if nothing will. */
export function nextWriterOf({ metadata }: KubeObject): string | undefined {
  const { labels = {}, annotations = {}, managedFields = [] } = metadata ?? {};
  const isArgo = managedFields.some(({ manager }) => manager?.startsWith("argocd"));
  const argo =
    annotations["argocd.argoproj.io/tracking-id"]?.split(":")[0] ??
    labels["argocd.argoproj.io/instance"] ??
    (isArgo ? labels["app.kubernetes.io/instance"] : undefined);
  const writers: [name: string | undefined, writer: string][] = [
    [argo, "The next sync of the Argo CD application"],
    [labels["kustomize.toolkit.fluxcd.io/name"], "The next reconciliation of the Flux Kustomization"],
    [labels["helm.toolkit.fluxcd.io/name"], "The next upgrade or drift correction of the Flux HelmRelease"],
    [annotations["meta.helm.sh/release-name"], 'The next "helm upgrade" of the release'],
    [
      annotations[SPEC_OWNER.uid] && (annotations[SPEC_OWNER.name] ?? ""),
      'The next "clad spec apply" of the application',
    ],
  ];
  const [name, writer] = writers.find(([each]) => each !== undefined) ?? [];
  return writer && `${writer} "${name}"`;
}
