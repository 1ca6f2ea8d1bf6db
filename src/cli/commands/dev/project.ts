/** Defines what `clad dev` deploys: one function that flags describe, or a spec directory. */

import { existsSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { methodsOf } from "../../../api/defaults.ts";
import { Functions, HttpTriggers } from "../../../api/kinds.ts";
import { UserError } from "../../../base/errors.ts";
import { shellCommand } from "../../../base/shell.ts";
import { refOf, type Ref } from "../../../kube/objects.ts";
import { hasCodeFlags } from "../../archive/code.ts";
import { filesOfCode } from "../../archive/code-file.ts";
import { expand } from "../../archive/globs.ts";
import { select } from "../../archive/zip.ts";
import type { Connection, Session } from "../../framework/context.ts";
import { createObject, editObject, listObjects, requireTenant } from "../../resources/crud.ts";
import { apply } from "../../spec/apply.ts";
import { entriesOf, type Specs } from "../../spec/model.ts";
import { namespacesOf } from "../../spec/ownership.ts";
import { DEFAULT_SPECDIR, specFiles } from "../../spec/read.ts";
import { specFileLister } from "../../spec/watch.ts";
import { createFunction, newObjects, updateFunction, type Creation } from "../function/save.ts";
import { calls, requireAdmitted } from "../route.ts";
import type { DevCluster } from "./cluster.ts";
import { FUNCTION_FLAGS, SPEC_FLAGS, type DevFlags } from "./flags.ts";

interface DeployOptions {
  signal: AbortSignal;
  /** Receives the project's functions before they are written. */
  onFunctions: (functions: Ref[]) => Promise<void>;
}

export interface Project {
  /** Runs once before the first deploy, and throws the errors that saving a file cannot fix. */
  prepare(cluster: DevCluster): Promise<void>;
  files: () => Promise<string[]>;
  deploy(cluster: DevCluster, options: DeployOptions): Promise<void>;
  /** Says what stays in the cluster when the command ends, and how to delete it. */
  whatStays(cluster: DevCluster): string;
}

/** Returns the project that the flags describe. It needs no cluster, so that a mistake starts none. */
export async function openProject(flags: DevFlags, session: Session): Promise<Project> {
  const firstGiven = (group: object) =>
    Object.keys(group).find((key) => key in flags && flags[key as keyof DevFlags] !== undefined);
  const [functionFlag, specFlag] = [firstGiven(FUNCTION_FLAGS), firstGiven(SPEC_FLAGS)];
  if (functionFlag && specFlag)
    throw new UserError(
      `--${functionFlag} is for one function, and --${specFlag} is for specs. Leave one of them out.`,
    );
  if (functionFlag) {
    if (!flags.name) throw new UserError("Give the function's name with --name.");
    if (!hasCodeFlags(flags)) throw new UserError("Give the files to watch with --code, --src or --deploy.");
    const creation = { ...flags, name: flags.name };
    newObjects(session.givenNamespace ?? "", creation);
    return functionProject(creation);
  }
  if (!flags.specdir && !existsSync(DEFAULT_SPECDIR))
    throw new UserError(
      `This folder has no spec directory. Start a project with "clad init", or deploy one function with "clad dev --name NAME --env node --code FILE".`,
    );
  await specFiles(flags);
  return specProject(flags, session);
}

function functionProject(flags: Creation): Project {
  const { name } = flags;
  let hasRoute = false;
  return {
    async prepare(cluster) {
      const { connection } = cluster;
      const { kube, namespace } = connection;
      await cluster.enter(namespace);
      await requireTenant(connection);
      if (flags.env) await cluster.requireEnvironment(flags.env);
      else if (!(await kube.get(Functions, { namespace, name })))
        throw new UserError(`Function "${name}" is new, so give its environment, such as --env node.`);
    },
    files: () => codeFiles(flags),
    async deploy({ connection }, { signal, onFunctions }) {
      const ref = { namespace: connection.namespace, name };
      await onFunctions([ref]);
      const current = await connection.kube.get(Functions, ref);
      if (!current) return createFunction(connection, flags, { signal, isDev: true });
      if (!hasRoute) await saveRoute(connection, flags);
      hasRoute = true;
      await updateFunction(connection, current, flags, { signal, isDev: true });
    },
    whatStays: ({ connection: { namespace } }) =>
      `Function "${name}" stays deployed, with its package and routes. Delete it with "clad fn delete -n ${namespace} --name ${name}".`,
  };
}

async function codeFiles({ code, deployarchive = [], sourcearchive = [] }: Creation): Promise<string[]> {
  const selected = code ? await filesOfCode(code) : [];
  for (const inputs of [deployarchive, sourcearchive].filter(({ length }) => length > 0)) {
    const { entries } = await select(await expand(inputs), ".", { isSource: inputs === sourcearchive });
    selected.push(...[...entries.values()].map(({ real }) => real));
  }
  return selected;
}

/** Gives an existing function the route that the flags describe, unless it has one with that path. */
async function saveRoute(connection: Connection, flags: Creation): Promise<void> {
  const { route } = newObjects(connection.namespace, flags);
  if (!route) return;
  const pathOf = ({ spec }: typeof route) => [spec.prefix ?? "", spec.relativeurl ?? ""];
  const existing = (await listObjects(connection, HttpTriggers))
    .filter(calls(flags.name))
    .find((each) => isDeepStrictEqual(pathOf(each), pathOf(route)));
  if (!existing) return requireAdmitted(connection, await createObject(connection, HttpTriggers, route));
  if (!flags.method || isDeepStrictEqual(methodsOf(existing), methodsOf(route))) return;
  await editObject(connection, HttpTriggers, existing.metadata.name, ({ spec }) =>
    Object.assign(spec, { methods: flags.method, method: undefined }),
  );
}

function specProject(flags: DevFlags, session: Session): Project {
  return {
    prepare: () => Promise.resolve(),
    files: specFileLister(flags),
    async deploy(cluster, { signal, onFunctions }) {
      const onRead = async (specs: Specs) => {
        for (const namespace of namespacesOf(specs)) await cluster.enter(namespace);
        await onFunctions(entriesOf(specs, Functions).map(({ object }) => refOf(object)));
      };
      await apply({ ...flags, wait: true }, session, { signal, onRead, isDev: true, isQuiet: true });
    },
    whatStays({ connection: { namespace } }) {
      const location = [
        ...(flags.specdir ? ["--specdir", flags.specdir] : []),
        ...(flags["force-namespace"] ? ["--force-namespace"] : []),
      ];
      const command = shellCommand("clad", "spec", "destroy", "-n", namespace, ...location);
      return `The objects of the specs stay deployed, and their triggers keep running. Delete them with "${command}".`;
    },
  };
}
