import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { FissionTenants } from "../../../api/kinds.ts";
import { VERSION } from "../../../base/version.ts";
import { timestamp } from "../../../kube/conditions.ts";
import type { Dump } from "./collect.ts";
import { action, text, toggle, type Group } from "../../framework/flags.ts";
import { findControlPlane, podNamespaces } from "../../client/discovery.ts";
import type { Session } from "../../framework/context.ts";
import { note, print } from "../../output/terminal.ts";

const dump = action({
  names: ["dump"],
  summary: "save what someone needs to help you, without the value of any Secret",
  flags: {
    output: text("the folder to save it in (default fission-dump)", "o"),
    nozip: toggle("leave it as files"),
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
    if (gaps.length > 0) note(`Some of it could not be read. about.json lists what, and why.`);
    print(nozip ? folder : `${folder}.zip`);
  },
});

/** With -n that tenant alone, and otherwise all that the user may see. */
async function collect(into: Dump, session: Session): Promise<void> {
  const { attempt, dumpControlPlane, dumpTenant } = await import("./collect.ts");
  const { kube, namespace: own } = await session.connect();
  const controlPlane = await attempt(into, "the install", findControlPlane(kube, own));
  if (controlPlane) await dumpControlPlane(into, controlPlane);

  const listed = await attempt(into, FissionTenants.plural, kube.list(FissionTenants));
  const tenants = listed?.items.filter(({ spec }) => !session.givenNamespace || spec.namespace === own) ?? [];

  const homes = tenants.length > 0 ? tenants.map(({ spec }) => spec.namespace) : [own];
  for (const namespace of new Set(homes))
    for (const each of await podNamespaces({ kube, namespace }))
      await dumpTenant(
        into,
        each,
        tenants.filter(({ spec }) => spec.namespace === each),
      );
}

export const supportCommands: Group = {
  names: ["support"],
  summary: "collect information for a bug report",
  actions: [dump],
};
