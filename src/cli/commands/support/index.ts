/** The `clad support dump` command, which saves diagnostic data for a bug report. */

import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { FissionTenants } from "../../../api/kinds.ts";
import { VERSION } from "../../../base/version.ts";
import { timestamp } from "../../../kube/conditions.ts";
import type { Dump } from "./collect.ts";
import { action, text, toggle, type Group } from "../../framework/flags.ts";
import { findControlPlane, podNamespaces } from "../../client/discovery.ts";
import type { Session } from "../../framework/context.ts";
import { warnOnce, print } from "../../output/terminal.ts";

const dump = action({
  names: ["dump"],
  summary: "save objects and logs for a bug report, with the values of Secrets removed",
  flags: {
    output: text("the directory to save the dump in (default fission-dump)", "o"),
    nozip: toggle("save a folder of files instead of a zip file"),
  },
  async run({ output = "fission-dump", nozip }, session) {
    const { kube } = await session.connect();
    const kubernetes = await kube.json({ target: "/version" });
    await mkdir(output, { recursive: true });
    const folder = await mkdtemp(join(output, `cladding-${timestamp(new Date()).replaceAll(":", "")}-`));
    const write = async (path: string, content: string) => {
      await mkdir(dirname(join(folder, path)), { recursive: true });
      await writeFile(join(folder, path), content);
    };
    const gaps: string[] = [];
    await collect({ kube, write, gaps }, session);
    await write("about.json", `${JSON.stringify({ clad: VERSION, kubernetes, gaps }, null, 2)}\n`);

    if (!nozip) {
      await (await import("../../../base/zip.ts")).zipFiles([folder], `${folder}.zip`);
      await rm(folder, { recursive: true });
    }
    if (gaps.length > 0)
      warnOnce("Some data could not be read. The file about.json in the dump lists it, with the reasons.");
    print(nozip ? folder : `${folder}.zip`);
  },
});

/** Collects the control plane, and then the tenant in `-n` or every tenant that the user can read. */
async function collect(into: Dump, session: Session): Promise<void> {
  const { attempt, dumpControlPlane, dumpTenant } = await import("./collect.ts");
  const { kube, namespace: own } = await session.connect();
  const controlPlane = await attempt(into, "the install", findControlPlane(kube, own));
  if (controlPlane) await dumpControlPlane(into, controlPlane);

  const listed = await attempt(into, FissionTenants.plural, kube.list(FissionTenants));
  const tenants = listed?.items.filter(({ spec }) => !session.givenNamespace || spec.namespace === own) ?? [];

  const tenantNamespaces = tenants.length > 0 ? tenants.map(({ spec }) => spec.namespace) : [own];
  const tenantsOf = (namespace: string) => tenants.filter(({ spec }) => spec.namespace === namespace);
  for (const namespace of new Set(tenantNamespaces))
    for (const each of await podNamespaces({ kube, namespace }))
      await dumpTenant(into, each, tenantsOf(each));
}

export const supportCommands: Group = {
  names: ["support"],
  summary: "collect information for a bug report",
  actions: [dump],
};
