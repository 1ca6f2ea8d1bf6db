/** Describes the Fission that is taken over: the real one if FISSION_DIR names it, and otherwise the fake. */

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parse } from "yaml";
import { ROOT } from "../../support/commands.ts";

const { env } = process;

function choice<T extends string>(variable: string, allowed: [T, ...T[]]): T {
  const found = allowed.find((each) => each === (env[variable] || allowed[0]));
  if (!found) throw new Error(`${variable} must be ${allowed.join(" or ")}, and is ${env[variable]}.`);
  return found;
}

function versionOfChart(dir: string): string {
  const chart = join(dir, "chart/Chart.yaml");
  if (!existsSync(chart)) throw new Error(`There is no ${chart}. FISSION_DIR needs chart/, crds/ and bin/.`);
  return (parse(readFileSync(chart, "utf8")) as { appVersion: string }).appVersion;
}

const isReal = Boolean(env.FISSION_DIR);
const dir = resolve(env.FISSION_DIR || join(ROOT, "test/e2e/fake-fission"));

export const FISSION = {
  isReal,
  dir,
  /** Such as `v1.27.0`. */
  version: isReal ? versionOfChart(dir) : `v${choice("E2E_FAKE_FISSION_VERSION", ["1.27", "1.26"])}.0`,
  mode: choice("E2E_FISSION_MODE", ["static", "dynamic"]),
  /** The Helm program that installs, upgrades and rolls back the release. */
  helm: env.E2E_HELM_PROGRAM || "helm",
};

if (FISSION.version.startsWith("v1.26.") && FISSION.mode === "dynamic")
  throw new Error("Fission 1.26 has no dynamic mode. Leave E2E_FISSION_MODE unset.");

export const RELEASE = "fission";
export const CONTROL_PLANE = "fission";

export const FISSION_IMAGES = "localhost/fission/";
export const fissionImage = (name: string) => `${FISSION_IMAGES}${name}:${FISSION.version}`;

/**
 * The values that Fission's chart needs on the test node. Analytics are off, because they would call the
 * internet.
 */
export const FISSION_VALUES = {
  analytics: false,
  analyticsNonHelmInstall: false,
  repository: "localhost",
  image: "fission/fission-bundle",
  imageTag: FISSION.version,
  fetcher: { image: "fission/fetcher", imageTag: FISSION.version },
  routerServiceType: "ClusterIP",
};

/** Returns the flags with which `kubectl create` installs Fission's CRDs. */
export function fissionCrdFlags(): string[] {
  return readdirSync(join(FISSION.dir, "crds"), { recursive: true, encoding: "utf8" })
    .filter((name) => /\.(yaml|json)$/.test(name) && !name.includes("kustomization"))
    .filter((name) => !FISSION.version.startsWith("v1.26.") || !name.includes("fissiontenants"))
    .flatMap((name) => ["-f", join(FISSION.dir, "crds", name)]);
}
