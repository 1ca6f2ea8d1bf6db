import type { Container } from "kubernetes-types/core/v1.js";
import { poolSizeOf } from "../../api/defaults.ts";
import { environmentOf, FUNCTION_SELECTOR } from "../../api/function-pods.ts";
import { Environments, Functions, type Environment } from "../../api/kinds.ts";
import { isFissionPod } from "../../api/fission-compat.ts";
import { UserError } from "../../base/errors.ts";
import { podsAction, showAction } from "../resources/generic-commands.ts";
import {
  action,
  integer,
  pair,
  repeated,
  required,
  text,
  toggle,
  type Group,
  type Values,
} from "../framework/flags.ts";
import {
  applyMetadata,
  assignGiven,
  createObject,
  deleteObject,
  DELETION,
  draftFor,
  listObjects,
  listPods,
  METADATA,
  NAME,
  NO_WAIT,
  requireTenant,
  SPEC,
  updateObject,
} from "../resources/crud.ts";
import { LISTING, printObjects, type Listing } from "../output/printers.ts";
import { namesOf } from "../resources/packages.ts";
import { RESOURCES, withResources } from "../framework/cpu-memory-flags.ts";
import { checkedName } from "../framework/context.ts";
import { note } from "../output/terminal.ts";
import { requireReady } from "../resources/wait.ts";

const SETTINGS = {
  ...NAME,
  image: text("the runtime's image, such as ghcr.io/fission/node-env"),
  poolsize: integer("warm pods to keep waiting (default 3)"),
  builder: text("the builder's image"),
  buildcmd: text("the builder's command (default build)"),
  graceperiod: integer("seconds that an evicted pod may go on answering (default 360)", "period"),
  imagepullsecret: text("the Secret to pull the images with"),
  keeparchive: toggle("hand zips to the runtime without unpacking them"),
  externalnetwork: toggle("with Istio, leave the sidecar out"),
  "runtime-env": repeated(pair("=", "a variable for the runtime")),
  "builder-env": repeated(pair("=", "a variable for the builder")),
  ...RESOURCES,
  ...METADATA,
  ...NO_WAIT,
};

const ENVIRONMENTS: Listing<Environment> = {
  kind: Environments,
  columns: { IMAGE: ({ spec }) => spec.runtime.image, POOLSIZE: poolSizeOf },
  wide: {
    VERSION: ({ spec }) => spec.version,
    BUILDER: ({ spec }) => spec.builder?.image,
    GRACE: ({ spec }) => spec.terminationGracePeriod,
  },
};

function applySettings(env: Environment, flags: Values<typeof SETTINGS>): void {
  const { spec } = env;
  applyMetadata(env, flags);
  assignGiven(spec, {
    poolsize: flags.poolsize,
    terminationGracePeriod: flags.graceperiod,
    imagepullsecret: flags.imagepullsecret,
    keeparchive: flags.keeparchive,
    allowAccessToExternalNetwork: flags.externalnetwork,
    resources: withResources(spec.resources, flags),
  });
  assignGiven(spec.runtime, {
    image: flags.image,
    container: withVariables(spec.runtime.container, flags.name, flags["runtime-env"]),
  });

  if (flags.builder ?? flags.buildcmd ?? flags["builder-env"]) {
    const container = withVariables(spec.builder?.container, "builder", flags["builder-env"]);
    spec.builder = assignGiven(
      { command: "build", ...spec.builder },
      { image: flags.builder, command: flags.buildcmd, container },
    );
  }
  if (flags.poolsize !== undefined && spec.version < 3)
    note("Environments of version 1 and 2 always have a pool of 3.");
}

function withVariables(
  container: Container | undefined,
  name: string,
  variables: [string, string][] | undefined,
) {
  if (!variables) return container;
  const given = new Map(variables);
  const kept = container?.env?.filter((variable) => !given.has(variable.name)) ?? [];
  return { name, ...container, env: [...kept, ...[...given].map(([name, value]) => ({ name, value }))] };
}

const create = action({
  names: ["create"],
  summary: "create an environment and wait for its pool",
  flags: {
    ...SETTINGS,
    image: required(SETTINGS.image),
    version: integer("the runtime's interface, 1 to 3 (default 3)"),
    ...SPEC,
  },
  async run(flags, session) {
    const draft = await draftFor(flags, session);
    const { namespace } = draft ?? (await session.connect());
    const env: Environment = {
      metadata: { name: checkedName(flags.name, "name"), namespace },
      spec: {
        version: flags.version ?? 3,
        runtime: { image: flags.image },
        poolsize: 3,
        terminationGracePeriod: 360,
      },
    };
    applySettings(env, flags);
    if (draft) return draft.add(Environments, env).save();

    const connection = await session.connect();
    await requireTenant(connection);
    const created = await createObject(connection, Environments, env);
    if (!flags.nowait) await requireReady(connection, Environments, created);
  },
});

const update = action({
  names: ["update"],
  summary: "change an environment; its functions move to new pods without a failed request",
  flags: SETTINGS,
  async run(flags, session) {
    const connection = await session.connect();
    const updated = await updateObject(connection, Environments, flags.name, (env) =>
      applySettings(env, flags),
    );
    if (flags.nowait) return;
    const isUnreported =
      updated.status?.observedGeneration === undefined &&
      (await listPods(connection, { labelSelector: FUNCTION_SELECTOR })).some(isFissionPod);
    if (!isUnreported) return requireReady(connection, Environments, updated);
    note(
      'It gets no status while pods of Fission\'s remain. Its Functions say whether it works: see "clad fn list".',
    );
  },
});

const remove = action({
  names: ["delete"],
  summary: "delete an environment and its pool",
  flags: { ...DELETION, force: toggle("even if functions use it", "f") },
  async run(flags, session) {
    const connection = await session.connect();
    const users = (await listObjects(connection, Functions)).filter(
      ({ spec }) => spec.environment.name === flags.name,
    );
    if (users.length > 0 && !flags.force) {
      throw new UserError(
        `Environment "${flags.name}" is used by ${namesOf(users)}. Delete or update those first, or pass --force.`,
      );
    }
    await deleteObject(connection, Environments, flags);
  },
});

const get = showAction("get", "show one environment", ENVIRONMENTS);

const list = action({
  names: ["list"],
  summary: "list environments",
  flags: LISTING,
  async run(flags, session) {
    await printObjects(ENVIRONMENTS, await listObjects(await session.connect(), Environments, flags), flags);
  },
});

const pods = podsAction(
  "list an environment's pods",
  Environments,
  (pod, name) => environmentOf(pod)?.name === name,
);

export const environmentCommands: Group = {
  names: ["environment", "env"],
  summary: "manage language runtimes and their warm pools",
  namespaceAliases: ["envNamespace", "envns"],
  actions: [create, update, remove, get, list, pods],
};
