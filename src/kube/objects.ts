/** The types that every Kubernetes object shares, and functions that read its metadata. */

import type { ObjectMeta, OwnerReference } from "kubernetes-types/meta/v1.js";

export interface KubeObject {
  apiVersion?: string;
  kind?: string;
  metadata?: ObjectMeta;
}

/** An object as the API server returns it. `namespace` is absent on cluster-scoped kinds; see `namespaceOf`. */
export type Stored<T extends KubeObject = KubeObject> = T & {
  metadata: ObjectMeta & { name: string; uid: string; resourceVersion: string };
};

/** Describes a kind's API path, and carries the TypeScript type of its objects. */
export interface Kind<T extends KubeObject = KubeObject> {
  apiVersion: string;
  kind: string;
  plural: string;
  /** Never set. It only lets the compiler infer `T`. */
  readonly type?: T;
}

/** The namespace and name of an object. */
export interface Ref {
  /** Empty for cluster-scoped kinds. */
  namespace: string;
  name: string;
}

export function namespaceOf(object: KubeObject): string {
  return object.metadata?.namespace ?? "";
}

export function refOf(object: KubeObject): Ref {
  return { namespace: namespaceOf(object), name: object.metadata?.name ?? "" };
}

export function clusterRef(name: string): Ref {
  return { namespace: "", name };
}

export function keyOf({ namespace, name }: Ref): string {
  return `${namespace}/${name}`;
}

export function isDeleting(object: KubeObject): boolean {
  return object.metadata?.deletionTimestamp !== undefined;
}

/** Returns whether resource version `a` is newer than `b`. Versions are decimal numbers of any length. */
export function isNewerVersion(a: string, b: string): boolean {
  return a.length === b.length ? a > b : a.length > b.length;
}

export function controlledBy({ apiVersion, kind }: Kind, { metadata }: Stored): OwnerReference[] {
  return [{ apiVersion, kind, name: metadata.name, uid: metadata.uid, controller: true }];
}

export function selector(labels: Record<string, string>): string {
  return Object.entries(labels)
    .map(([key, value]) => `${key}=${value}`)
    .join(",");
}

export function secretValue(
  secret: { data?: Record<string, string> } | undefined,
  key: string,
): Buffer | undefined {
  const encoded = secret?.data?.[key];
  return encoded ? Buffer.from(encoded, "base64") : undefined;
}
