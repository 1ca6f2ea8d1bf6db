/** Implements `spec init`, which creates a spec directory with a DeploymentConfig. */

import { randomUUID } from "node:crypto";
import { mkdir, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { API_VERSION } from "../../api/names.ts";
import { isRecord } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { toYaml } from "../../base/yaml.ts";
import { print } from "../output/terminal.ts";
import { Diagnostics } from "./model.ts";
import { DEFAULT_SPECDIR, specFiles } from "./read.ts";
import { DEPLOYMENT_CONFIG } from "./schemas.ts";
import { readYaml } from "./yaml-file.ts";

export const DEPLOYMENT_CONFIG_FILE = "fission-deployment-config.yaml";

export function deploymentConfigYaml(name: string, uid: string): string {
  const header =
    "# The name and uid identify the objects that these specs own. Do not change them.\n# If you copy these specs for another application, give the copy a new uid.\n";
  return header + toYaml({ apiVersion: API_VERSION, kind: DEPLOYMENT_CONFIG, name, uid });
}

export async function initSpecs({
  specdir = DEFAULT_SPECDIR,
  name,
  deployid,
}: {
  specdir?: string;
  name?: string;
  deployid?: string;
}): Promise<void> {
  await mkdir(specdir, { recursive: true });
  for (const path of await specFiles({ specdir })) {
    const { items } = await readYaml(path, new Diagnostics());
    if (items.some(({ value }) => isRecord(value) && value.kind === DEPLOYMENT_CONFIG))
      throw new UserError(
        `${path} already has a DeploymentConfig. With a new uid, these specs would no longer own the objects that they have deployed.`,
      );
  }
  const config = deploymentConfigYaml(name || basename(process.cwd()), deployid || randomUUID());
  await writeFile(join(specdir, DEPLOYMENT_CONFIG_FILE), config, { flag: "wx" });
  print(`Spec directory ${specdir} created. Add to it with --spec, as in "clad fn create --spec".`);
}
