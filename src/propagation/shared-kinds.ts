/** Describes the two kinds that can be shared, and reads the resources with which a source of either kind consents. */

import type { ConfigMap, Secret } from "kubernetes-types/core/v1.js";
import { ID_PREFIX } from "../api/identities.ts";
import {
  ConfigMapPropagations,
  Propagations,
  type ConfigMapPropagation,
  type Propagation,
} from "../api/kinds.ts";
import { CONFIGMAP_LINK_RECORDS, LINK_RECORDS } from "../api/ledger-records.ts";
import { RESERVED_SECRETS } from "../api/names.ts";
import { ConfigMaps, Secrets } from "../kube/kinds.ts";
import { namespaceOf, type Kind, type KubeObject, type Ref, type Stored } from "../kube/objects.ts";

export type SharedObject = KubeObject &
  Pick<Secret, "data" | "type" | "immutable"> &
  Pick<ConfigMap, "binaryData">;
export type AnyPropagation = Propagation | ConfigMapPropagation;

export interface SharedKind {
  name: "Secret" | "ConfigMap";
  /** The kind's name in commands of `clad` and kubectl. */
  command: "secret" | "configmap";
  objects: Kind<SharedObject>;
  propagations: Kind<AnyPropagation>;
  /** The field of `propagations` that names an object. */
  field: "secretRef" | "configMapRef";
  records: typeof LINK_RECORDS;
  /** Returns whether an object of this name has a meaning in its own namespace, so that it is never copied or written. */
  isReserved: (name: string) => boolean;
  /** Names the objects that are never propagated. */
  protectedObjects: string;
}

export const SECRETS: SharedKind = {
  name: "Secret",
  command: "secret",
  objects: Secrets,
  propagations: Propagations,
  field: "secretRef",
  records: LINK_RECORDS,
  isReserved: (name) => RESERVED_SECRETS.includes(name),
  protectedObjects: "Service account tokens, Helm releases and Cladding's keys",
};

export const CONFIG_MAPS: SharedKind = {
  name: "ConfigMap",
  command: "configmap",
  objects: ConfigMaps,
  propagations: ConfigMapPropagations,
  field: "configMapRef",
  records: CONFIGMAP_LINK_RECORDS,
  isReserved: (name) => name === "kube-root-ca.crt" || name.startsWith(ID_PREFIX),
  protectedObjects: "The cluster's own CA, tenants' ids and Cladding's ledger",
};

export const SHARED_KINDS = [SECRETS, CONFIG_MAPS];

export function propagationSourceOf(propagation: Stored<AnyPropagation>): Ref {
  const { spec } = propagation;
  return {
    namespace: namespaceOf(propagation),
    name: ("secretRef" in spec ? spec.secretRef : spec.configMapRef).name,
  };
}

export interface NamedTarget {
  target: Ref;
  sharedAt?: string;
}

export function namedTargetsOf({ spec }: AnyPropagation): NamedTarget[] {
  return (spec.propagateTo ?? []).map((item) => ({
    target: "secretRef" in item ? item.secretRef : item.configMapRef,
    sharedAt: item.sharedAt,
  }));
}

export function propagationTargetsOf(propagation: AnyPropagation): Ref[] {
  return namedTargetsOf(propagation).map(({ target }) => target);
}
