/** The executor's cache of Packages holds no code and no source, so its transform keeps what versions need of those. */

import { hasContent } from "../../api/defaults.ts";
import type { Fn, Package } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { isCopy, transformPackage } from "../../api/packages.ts";
import { bareMetadata } from "../../api/transforms.ts";
import {
  codeIn,
  codeInImage,
  hasPackage,
  pinnedDigestOf,
  settingsHashOf,
} from "../../api/versions/content.ts";
import { unbuiltCondition, type Code, type Content } from "../../api/versions/content.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import type { Stored } from "../../kube/objects.ts";

interface CachedPackage extends Package {
  digest?: string;
  /** The result of `unbuiltCondition`. */
  unbuilt?: ConditionState;
}

const MAX_ANNOTATION_LENGTH = 4096;

export function transformDeployedPackage(pkg: Stored<Package>): Stored<Package> {
  const { environment, deployment } = pkg.spec;
  const cached: Stored<CachedPackage> = {
    metadata: { ...bareMetadata(pkg), ...(isCopy(pkg) && copyMetadata(pkg)) },
    spec: { environment, deployment },
    status: pkg.status,
    digest: pinnedDigestOf(pkg),
    unbuilt: unbuiltCondition(pkg),
  };
  return transformPackage(cached);
}

function copyMetadata({ metadata: { labels, annotations, ownerReferences } }: Stored<Package>) {
  const pick = (entries: Record<string, string> = {}, keys: string[]) =>
    Object.fromEntries(
      Object.entries(entries).flatMap(([key, value]) =>
        keys.includes(key) ? [[key, value.slice(0, MAX_ANNOTATION_LENGTH)]] : [],
      ),
    );
  return {
    labels: pick(labels, [Label.lastLoadedOf, Label.versionOf, Label.functionVersion]),
    annotations: pick(annotations, [Annotation.entryPoint, Annotation.packageVersion]),
    ownerReferences: ownerReferences?.slice(0, 1),
  };
}

/** Identifies the code in a cached Package, if it has any. */
export function cachedCodeIn(fn: Fn, pkg: CachedPackage | undefined): Code | undefined {
  return pkg && hasContent(pkg.spec.deployment) ? codeIn(fn, pkg, pkg.digest) : undefined;
}

export function cachedUnbuiltCondition(pkg: CachedPackage | undefined): ConditionState | undefined {
  return pkg?.unbuilt;
}

/** Does what `contentOfFunction` does, for a cached Package. */
export function cachedContentOf(fn: Fn, pkg: CachedPackage | undefined): Content | undefined {
  const code = hasPackage(fn) ? !pkg?.unbuilt && cachedCodeIn(fn, pkg) : codeInImage(fn);
  return code ? { ...code, settings: settingsHashOf(fn.spec) } : undefined;
}
