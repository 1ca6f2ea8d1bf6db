/** Says what a version consists of: the code, and the settings of the Function that affect how it runs. */

import { hashObject, isRecord, sha256 } from "../../base/data.ts";
import { currentCondition, progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import { refOf } from "../../kube/objects.ts";
import { executorTypeOf, hasContent } from "../defaults.ts";
import type { Fn, FunctionVersion, Package } from "../kinds.ts";
import { Annotation } from "../names.ts";
import { isFissionStatus, versionPackageName } from "../packages.ts";

/** Identifies a function's code. */
export interface Code {
  /** The value of a version's `packageDigest`. */
  digest: string;
  subPath?: string;
  /** Set if the code is behind a tag, or a URL without a checksum. `digest` then identifies only the address. */
  isUnpinned?: true;
}

/** Identifies what a Function or a version runs. */
export interface Content extends Code {
  /** The result of `settingsHashOf`. */
  settings: string;
}

export function hasPackage(fn: Fn): boolean {
  return executorTypeOf(fn) !== "container";
}

/** Returns the Function spec with which a version runs. Its code always comes from the version's own Package. */
export function specOf(version: FunctionVersion): Fn["spec"] {
  const spec = version.spec.snapshot;
  if (!hasPackage({ spec })) return spec;
  const packageref = { ...spec.package.packageref, name: versionPackageName(refOf(version).name) };
  return { ...spec, package: { ...spec.package, packageref } };
}

/** Returns the digest of a Package's deployment archive, as Fission computes it, if the Package pins one. */
export function pinnedDigestOf({ spec: { deployment } }: Package): string | undefined {
  const { oci, checksum, literal } = deployment ?? {};
  if (oci) return oci.digest || undefined;
  const sum = literal ? sha256(Buffer.from(literal, "base64")) : checksum?.sum;
  return sum ? `sha256:${sum}` : undefined;
}

/** Identifies the code in a Package. A cache that holds no literals passes the digest that it has kept. */
export function codeIn(fn: Fn, pkg: Package, digest = pinnedDigestOf(pkg)): Code {
  const { url, oci } = pkg.spec.deployment ?? {};
  const subPath = oci?.subPath || undefined;
  if (digest) return { digest, subPath };
  // A new `resourceversion` is the user's way to say that the content at the address has changed.
  return { ...unpinned([oci?.image ?? url, fn.spec.package.packageref?.resourceversion]), subPath };
}

/** Identifies the code of a container function. */
export function codeInImage({ spec }: Fn): Code {
  const containers: unknown = spec.podspec?.containers;
  const images = (Array.isArray(containers) ? containers : []).map((each) => isRecord(each) && each.image);
  const digest = /@(sha256:[0-9a-f]{64})$/.exec(String(images[0]))?.[1];
  return digest ? { digest } : unpinned(images);
}

function unpinned(address: unknown[]): Code {
  return { digest: `sha256:${sha256(JSON.stringify(address))}`, isUnpinned: true };
}

/** Returns the fields of a spec that are no part of a version's content. A rollback leaves them as they are. */
export function unversionedFieldsOf(spec: Fn["spec"]) {
  const { idletimeout, retainPods, provisionedConcurrency, invocation, tool, versioning } = spec;
  return { idletimeout, retainPods, provisionedConcurrency, invocation, tool, versioning };
}

/** Returns a Function's spec without the fields that have no effect on its pods, given its executor type. */
export function effectiveSpec(full: Fn["spec"]): Fn["spec"] {
  const { tool: _, invocation: _invocation, podspec, resources, InvokeStrategy, ...spec } = full;
  const executor = executorTypeOf({ spec: full });
  const { SpecializationTimeout } = InvokeStrategy?.ExecutionStrategy ?? {};
  const { memory } = resources?.limits ?? {};
  return executor === "poolmgr"
    ? {
        ...spec,
        ...(memory && { resources: { limits: { memory } } }),
        InvokeStrategy: { ExecutionStrategy: { SpecializationTimeout } },
      }
    : { ...spec, InvokeStrategy, resources, podspec: executor === "container" ? podspec : undefined };
}

/**
 * Returns a hash of the settings that affect how the code runs. It leaves out the name of the Package, the
 * namespaces of references and empty values, because clients write those differently.
 */
export function settingsHashOf(given: Fn["spec"]): string {
  const spec = effectiveSpec(given);
  const unversioned = Object.keys(unversionedFieldsOf(spec)).map((field) => [field, undefined] as const);
  const local = (references: Fn["spec"]["secrets"]) =>
    references?.map((each) => ({ ...each, namespace: "" }));
  const settings = {
    ...spec,
    ...Object.fromEntries(unversioned),
    environment: spec.environment.name,
    package: spec.package.functionName,
    secrets: local(spec.secrets),
    configmaps: local(spec.configmaps),
    streaming: spec.streaming && { ...spec.streaming, isSet: true },
    podspec: undefined,
  };
  // In a pod spec, `false` and 0 differ from an absent field.
  return hashObject([without([null, "", 0, false], settings), without([null, ""], spec.podspec)]);
}

/** Returns a JSON value without these values, and without the lists and objects that are then empty. */
function without(empty: unknown[], value: unknown): unknown {
  if (Array.isArray(value)) return value.length > 0 ? value.map((item) => without(empty, item)) : undefined;
  if (!isRecord(value)) return empty.includes(value) ? undefined : value;
  const entries = Object.entries(value)
    .map(([key, item]) => [key, without(empty, item)])
    .filter(([, item]) => item !== undefined);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** Returns what a Function runs, or `undefined` while its Package is missing or its source is not built. */
export function contentOfFunction(fn: Fn, pkg: Package | undefined): Content | undefined {
  const code = hasPackage(fn) ? pkg && !unbuiltCondition(pkg) && codeIn(fn, pkg) : codeInImage(fn);
  return code ? { ...code, settings: settingsHashOf(fn.spec) } : undefined;
}

export function contentOfVersion({ metadata, spec }: FunctionVersion): Content {
  const subPath = metadata?.annotations?.[Annotation.subPath];
  return { digest: spec.packageDigest, subPath, settings: settingsHashOf(spec.snapshot) };
}

export function isSameCode(a: Code, b: Code): boolean {
  return a.digest === b.digest && a.subPath === b.subPath;
}

export function isSameContent(a: Content, b: Content): boolean {
  return isSameCode(a, b) && a.settings === b.settings;
}

/** Returns why a Package's deployment archive is not the code that the Package describes, if it is not. */
export function unbuiltCondition(pkg: Package): ConditionState | undefined {
  const { namespace, name } = refOf(pkg);
  if (!hasContent(pkg.spec.source))
    return hasContent(pkg.spec.deployment)
      ? undefined
      : stalled("PackageEmpty", `Package "${name}" is empty.`);
  const isCurrent = isFissionStatus(pkg) || currentCondition(pkg, "BuildSucceeded") !== undefined;
  const status = isCurrent ? pkg.status?.buildstatus : "pending";
  if ((status === "succeeded" || status === "none") && hasContent(pkg.spec.deployment)) return undefined;
  return status === "failed"
    ? stalled(
        "BuildFailed",
        `The build of Package "${name}" has failed. See "clad pkg info -n ${namespace} --name ${name}".`,
      )
    : progressing("BuildPending", `Waiting for the build of Package "${name}".`);
}
