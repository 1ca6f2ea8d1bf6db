/** Looks up Helm values, with the defaults of Cladding's chart. */

import { AUTH_SECRET } from "../../api/names.ts";
import { isRecord } from "../../base/data.ts";
import type { ListedTenants } from "../../install/seed-tenants.ts";

/**
 * The values of a release, which may be Fission's. A value that is absent or null has the chart's default.
 */
export class ChartValues {
  readonly #layers: unknown[];

  /** Later layers override earlier ones, as Helm's values files do. */
  constructor(...layers: unknown[]) {
    this.#layers = layers;
  }

  /** Returns the value at a path such as "tenancy.mode". */
  at(path: string): unknown {
    // A null removes a whole section of the earlier layers.
    const descend = (value: unknown, key: string) =>
      isRecord(value) ? value[key] : value === null ? null : undefined;
    const within = (layer: unknown) => path.split(".").reduce(descend, layer ?? {});
    return this.#layers.map(within).findLast((value) => value !== undefined) ?? undefined;
  }

  text(path: string, fallback = ""): string {
    const value = this.at(path);
    return typeof value === "string" || typeof value === "number" ? String(value) : fallback;
  }

  flag(path: string, fallback = false): boolean {
    return Boolean(this.at(path) ?? fallback);
  }

  list(path: string): string[] {
    const value = this.at(path);
    return Array.isArray(value) ? value.map(String) : [];
  }

  get mode(): string {
    return this.text("tenancy.mode", "dynamic");
  }

  get requiresLabel(): boolean {
    return this.mode !== "cluster" && this.flag("tenancy.requireNamespaceLabel", true);
  }

  get hasNetworkPolicies(): boolean {
    return this.flag("networkPolicy.enabled", true);
  }

  get listing(): ListedTenants {
    return {
      namespaces: [this.text("defaultNamespace", "default"), ...this.list("additionalFissionNamespaces")],
      placement: {
        functionNamespace: this.text("functionNamespace"),
        builderNamespace: this.text("builderNamespace"),
      },
    };
  }

  /** Returns whether the installer creates a FissionTenant for the namespace. */
  seedsTenant(namespace: string): boolean {
    if (!this.listing.namespaces.includes(namespace)) return false;
    if (this.mode === "static") return true;
    return this.mode === "dynamic" && this.flag("tenantController.seedExistingNamespaces", true);
  }

  /**
   * Returns the paths of the values that name Fission's images. Keep it in step with the chart's helper
   * `cladding.fissionImageValues`.
   */
  fissionImagePaths(): string[] {
    const [repository, image, tag] = [this.text("repository"), this.text("image"), this.text("imageTag")];
    const isBundle = image.endsWith("fission-bundle");
    const otherImagePaths = ["fetcher", "preUpgradeChecks"].flatMap((section) =>
      ["repository", "image", "imageTag"].map((key) => `${section}.${key}`),
    );
    return [
      ...(isBundle ? ["image"] : []),
      ...(tag && (isBundle || /^v1\.2[0-7]\.\d+$/.test(tag)) ? ["imageTag"] : []),
      ...(repository === "ghcr.io" && (isBundle || !image.includes("/")) ? ["repository"] : []),
      ...otherImagePaths.filter((path) => this.text(path)),
    ];
  }

  get masterSecret(): string {
    return this.text("internalAuth.existingSecret") || AUTH_SECRET;
  }
}
