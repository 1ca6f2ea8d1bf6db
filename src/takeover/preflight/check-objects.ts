/**
 * Finds the tenants' objects that would behave differently under Cladding's CRDs, policies, router and
 * storage. It does no I/O.
 */

import type { JSONSchemaProps } from "kubernetes-types/apiextensions/v1.js";
import { unescape } from "node:querystring";
import { customResourceDefinitions } from "../../api/crds.ts";
import { methodsOf } from "../../api/defaults.ts";
import type { Environment, Fn, HttpTrigger, Package } from "../../api/kinds.ts";
import { unsafeSetting } from "../../api/pods/security.ts";
import { ARCHIVE_PATH } from "../../api/protocol.ts";
import { groupBy, isRecord } from "../../base/data.ts";
import {
  crossNamespaceReferences,
  referencesOf,
  reservedSecretOf,
  type ObjectReference,
} from "../../executor/function/references.ts";
import { namespaceOf, refOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import { targetError } from "../../router/controller/decide.ts";
import { exposureOf } from "../../router/ingress/desired.ts";
import { exposureViolation, type ExposurePolicy } from "../../router/ingress/policy.ts";
import { RouteTable } from "../../router/routing/route-table.ts";
import { parseRoute } from "../../router/routing/route.ts";
import { inheritedPrecedence } from "../../router/routing/precedence.ts";
import { archiveNamesIn } from "../../storage/ids.ts";
import { RESOURCE_SCHEMAS } from "../../api/schemas/resources.ts";
import { describeObject } from "../objects.ts";
import { findingIf, type PreflightFinding } from "./findings.ts";

/** Finds fields that Cladding's CRD would prune or reject. */
export function checkFields(
  { kind }: Kind,
  objects: Stored<KubeObject & { spec?: unknown }>[],
): PreflightFinding[] {
  const crd = customResourceDefinitions().find(({ spec }) => spec.names.kind === kind);
  const schema = crd?.spec.versions[0]?.schema?.openAPIV3Schema?.properties?.spec ?? {};
  return objects.flatMap((object) => {
    const dropped = prunedPaths(object.spec, schema, "spec");
    // The API server treats a null as an absent field.
    const present: unknown = JSON.parse(JSON.stringify(object), (_, value: unknown) => value ?? undefined);
    const rejected =
      RESOURCE_SCHEMAS[kind]?.safeParse(present).error?.issues.map(({ path }) => path.join(".")) ?? [];
    return [
      ...findingIf(
        dropped.length > 0,
        "dropped-field",
        `${describeObject(kind, object)} would lose ${dropped.join(", ")}, which Cladding's CRD does not have.`,
      ),
      ...findingIf(
        rejected.length > 0,
        "invalid-field",
        `${describeObject(kind, object)} is kept, but Cladding's CRD does not accept its ${[...new Set(rejected)].join(", ")}, so restoring it would fail. Correct the object.`,
      ),
    ];
  });
}

/** Returns the paths of the fields that the API server would prune and that are not empty. */
function prunedPaths(value: unknown, schema: JSONSchemaProps, path: string): string[] {
  const asSchema = (each: unknown) => (isRecord(each) ? (each as JSONSchemaProps) : undefined);
  if (Array.isArray(value))
    return value.flatMap((item, i) =>
      asSchema(schema.items) ? prunedPaths(item, asSchema(schema.items) ?? {}, `${path}[${i}]`) : [],
    );
  if (!isRecord(value)) return [];
  return Object.entries(value).flatMap(([key, field]) => {
    const known = Object.hasOwn(schema.properties ?? {}, key)
      ? schema.properties?.[key]
      : asSchema(schema.additionalProperties);
    if (known) return prunedPaths(field, known, `${path}.${key}`);
    return "x-kubernetes-preserve-unknown-fields" in schema || isBlank(field) ? [] : `${path}.${key}`;
  });
}

function isBlank(value: unknown): boolean {
  return typeof value === "object" ? Object.values(value ?? {}).every(isBlank) : !value;
}

export function checkFunction(fn: Fn): PreflightFinding[] {
  const reserved = reservedSecretOf(fn);
  const setting = reserved
    ? `the reference to Secret ${reserved}`
    : unsafeSetting({ podspec: fn.spec.podspec });
  return [...checkFunctionReferences("Function", fn, referencesOf(fn)), ...checkPod("Function", fn, setting)];
}

export function checkEnvironment(env: Environment): PreflightFinding[] {
  return checkPod(
    "Environment",
    env,
    unsafeSetting(env.spec.runtime) ?? unsafeSetting(env.spec.builder ?? {}),
  );
}

function checkPod(kind: string, object: KubeObject, setting: string | undefined): PreflightFinding[] {
  return findingIf(
    setting,
    "unsafe-pod",
    `${describeObject(kind, object)} would get no new pod, because Cladding does not allow ${setting}. Remove it from the spec.`,
  );
}

export function checkFunctionReferences(
  kind: string,
  object: KubeObject,
  references: (ObjectReference | undefined)[],
): PreflightFinding[] {
  const others = new Set(crossNamespaceReferences(object, references).map(({ namespace }) => namespace));
  return findingIf(
    others.size > 0,
    "cross-namespace",
    `${describeObject(kind, object)} refers to objects in ${[...others].join(", ")}, but Cladding follows references only within a namespace. Copy those objects to ${namespaceOf(object)}.`,
  );
}

/** Returns the archive URLs of a Package that point to storagesvc. */
export function storedUrls({ spec }: Package): string[] {
  return [spec.source?.url, spec.deployment?.url].flatMap((url) =>
    url?.includes(`${ARCHIVE_PATH}?`) ? url : [],
  );
}

export function checkArchives(packages: Package[]): PreflightFinding[] {
  const uses = packages.flatMap((pkg) =>
    storedUrls(pkg).map((url) => ({ pkg, url, owner: /_tenant_\/([^/]+)\//.exec(unescape(url))?.[1] })),
  );
  const foreign = uses.flatMap(({ pkg, owner }) =>
    findingIf(
      owner && owner !== namespaceOf(pkg),
      "foreign-archive",
      `${describeObject("Package", pkg)} could no longer read an archive that was uploaded for ${owner}. Upload the archive again in the Package's namespace.`,
    ),
  );
  const unscoped = groupBy(
    uses.filter(({ owner }) => !owner),
    ({ url }) => archiveNamesIn(url)[0],
  );
  const shared = [...unscoped].flatMap(([name, each]) => {
    const readers = [...new Set(each.map(({ pkg }) => namespaceOf(pkg)))];
    return findingIf(
      name && readers.length > 1,
      "shared-archive",
      `Packages in ${readers.join(", ")} use archive ${name}, so each of these tenants can still read it.`,
    );
  });
  return [...foreign, ...shared];
}

/** Finds triggers that the router would not serve, or whose Ingress or HTTPRoute it would not update. */
export function checkRoutes(triggers: Stored<HttpTrigger>[], policy: ExposurePolicy): PreflightFinding[] {
  const table = new RouteTable();
  const rejected = triggers.flatMap((trigger) => {
    const parsed = parseRoute(trigger);
    const since = new Map(methodsOf(trigger).map((method) => [method, inheritedPrecedence(trigger)]));
    // A missing function is not reported, because Fission does not serve such a route either.
    const condition = targetError(trigger, () => undefined) ?? (parsed.ok ? undefined : parsed.condition);
    if (parsed.ok && !condition) table.set(refOf(trigger), { ...parsed.value, precedence: since });
    return findingIf(
      condition && since.size > 0,
      "route-refused",
      `${describeObject("HTTPTrigger", trigger)} would not be served. ${condition?.message}`,
    );
  });
  const frozen = triggers.flatMap((trigger) => {
    const [route, exposure] = [table.get(refOf(trigger)), exposureOf(trigger)];
    const violation = route && exposure && exposureViolation(exposure, route, table, policy);
    return findingIf(
      violation,
      "exposure-frozen",
      `The Ingress or HTTPRoute that Fission created for ${describeObject("HTTPTrigger", trigger)} is kept, but is not updated when the trigger changes. ${violation?.message}`,
    );
  });
  return [...rejected, ...frozen];
}
