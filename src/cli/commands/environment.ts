/** The `clad environment` commands, which manage language runtimes and their pools of warm pods. */

import type { Container } from "kubernetes-types/core/v1.js";
import { poolSizeOf } from "../../api/defaults.ts";
import { environmentOf, FUNCTION_SELECTOR } from "../../api/function-pods.ts";
import { Environments, Functions, type Environment } from "../../api/kinds.ts";
import { isFissionPod } from "../../api/fission-compat.ts";
import { RUNTIME_NAMES } from "../../api/runtimes.ts";
import { UserError } from "../../base/errors.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { listAction, podsAction, showAction } from "../resources/generic-commands.ts";
import {
  action,
  integer,
  oneOf,
  pair,
  repeated,
  text,
  toggle,
  type Group,
  type Values,
} from "../framework/flags.ts";
import { applyMetadata, assignGiven, DELETION, METADATA, NAME, NO_WAIT } from "../resources/common-flags.ts";
import {
  createAndWait,
  deleteObject,
  listObjects,
  listPods,
  requireUnused,
  SPEC,
  updateAndWait,
} from "../resources/crud.ts";
import { type Listing } from "../output/printers.ts";
import { RESOURCES, withResources } from "../framework/cpu-memory-flags.ts";
import type { Stored } from "../../kube/objects.ts";
import { checkedName, type Connection } from "../framework/context.ts";
import { warnOnce } from "../output/terminal.ts";
import { requireReady } from "../resources/wait.ts";
import { aliasedVersionsOn, impact } from "./environment-impact.ts";

const SETTINGS = {
  ...NAME,
  runtime: oneOf(RUNTIME_NAMES, "a built-in runtime, which comes with a builder and needs no image"),
  image: text(
    "a runtime image such as ghcr.io/fission/node-env or, with --runtime, an image that extends it",
  ),
  poolsize: integer("the number of warm pods to keep ready (default 3)"),
  idletimeout: integer(
    "seconds without a call after which the pool shrinks to zero; 0 means never (default 1800 with --runtime, otherwise 0)",
  ),
  "functions-per-pod": oneOf(
    ["single", "infinite", ""],
    "single gives each function its own pods, and infinite lets functions with different Secrets share one",
  ),
  builder: text("the builder image, which builds source code"),
  buildcmd: text("the command that the builder runs (default build)"),
  graceperiod: integer("seconds that a terminating pod may keep serving requests (default 360)", "period"),
  imagepullsecret: text("the Secret with credentials for pulling the images"),
  keeparchive: toggle("pass zip archives to the runtime without unpacking them"),
  externalnetwork: toggle("do not inject the Istio sidecar into the pods"),
  "runtime-env": repeated(pair("=", "an environment variable for the runtime container")),
  "builder-env": repeated(pair("=", "an environment variable for the builder container")),
  ...RESOURCES,
  ...METADATA,
  ...NO_WAIT,
};

const ENVIRONMENTS: Listing<Environment> = {
  kind: Environments,
  columns: {
    RUNTIME: ({ spec }) => spec.runtime.name,
    IMAGE: ({ spec }) => spec.runtime.image,
    POOLSIZE: poolSizeOf,
  },
  wide: {
    VERSION: ({ spec }) => spec.version,
    BUILDER: ({ spec }) => spec.builder?.image || (spec.runtime.name && "built-in"),
    GRACE: ({ spec }) => spec.terminationGracePeriod,
  },
};

function applySettings(env: Environment, flags: Values<typeof SETTINGS>): void {
  const { spec } = env;
  applyMetadata(env, flags);
  assignGiven(spec, {
    poolsize: flags.poolsize,
    idletimeout: flags.idletimeout,
    allowedFunctionsPerContainer: flags["functions-per-pod"],
    terminationGracePeriod: flags.graceperiod,
    imagepullsecret: flags.imagepullsecret,
    keeparchive: flags.keeparchive,
    allowAccessToExternalNetwork: flags.externalnetwork,
    resources: withResources(spec.resources, flags),
  });
  applyRuntime(spec, flags);
  assignGiven(spec.runtime, {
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
    warnOnce("Environments of version 1 and 2 always have a pool of 3.");
}

/** Sets the runtime's name and image together, because each changes the meaning of the other. */
function applyRuntime(
  spec: Environment["spec"],
  { runtime: name, image, builder }: Values<typeof SETTINGS>,
): void {
  if (!name && !image) return;
  const { runtime } = spec;
  if (!name && runtime.name && runtime.image) {
    // The old image extends the built-in runtime, so the new one is taken to do the same.
    runtime.image = image;
    return;
  }
  // The builder of another runtime makes native modules that the built-in runtime cannot load.
  if (name && name !== runtime.name) delete spec.builder?.image;
  if (!name && runtime.name && !builder && !spec.builder?.image)
    warnOnce("An Environment with --image has no builder. To build source code, also give --builder.");
  Object.assign(runtime, { name, image });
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
  summary: "create an environment, and wait until its pool is ready",
  flags: {
    ...SETTINGS,
    version: integer("the version of Fission's environment interface, 1 to 3 (default 3)"),
    ...SPEC,
  },
  run(flags, session) {
    if (!flags.runtime && !flags.image)
      throw new UserError("Give --runtime node, python or binary, or give --image.");
    const build = (namespace: string) => {
      const env: Environment = {
        metadata: { name: checkedName(flags.name, "name"), namespace },
        spec: {
          version: flags.version ?? 3,
          runtime: {},
          poolsize: 3,
          terminationGracePeriod: 360,
        },
      };
      applySettings(env, flags);
      return env;
    };
    return createAndWait(Environments, flags, session, { build });
  },
});

async function waitForUpdate(connection: Connection, env: Stored<Environment>): Promise<void> {
  const isUnreported =
    env.status?.observedGeneration === undefined &&
    (await listPods(connection, { labelSelector: FUNCTION_SELECTOR })).some(isFissionPod);
  if (!isUnreported) return requireReady(connection, Environments, env);
  warnOnce(
    'An Environment gets no status while Fission\'s pods remain. Check its functions with "clad fn list".',
  );
}

const update = action({
  names: ["update"],
  summary: "change an environment; its functions move to new pods without a failed request",
  flags: SETTINGS,
  run: (flags, session) =>
    updateAndWait(Environments, flags, session, {
      edit: (env) => applySettings(env, flags),
      wait: waitForUpdate,
    }),
});

const remove = action({
  names: ["delete"],
  summary: "delete an environment and its pool",
  flags: { ...DELETION, force: toggle("delete it even if functions use it", "f") },
  async run(flags, session) {
    const connection = await session.connect();
    const users = (await listObjects(connection, Functions)).filter(
      ({ spec }) => spec.environment.name === flags.name,
    );
    if (!flags.force) {
      requireUnused(Environments, flags.name, users);
      const aliased = await aliasedVersionsOn(connection, flags.name).catch(ignoreStatus(403, 404));
      requireUnused(Environments, flags.name, [...new Set(aliased?.map(({ alias }) => alias))]);
    }
    await deleteObject(connection, Environments, flags);
  },
});

const get = showAction("get", "show one environment", ENVIRONMENTS);

const list = listAction(ENVIRONMENTS, "list environments");

const pods = podsAction(
  "list an environment's pods",
  Environments,
  (pod, name) => environmentOf(pod)?.name === name,
);

export const environmentCommands: Group = {
  names: ["environment", "env"],
  summary: "manage language runtimes and their warm pools",
  namespaceAliases: ["envNamespace", "envns"],
  actions: [create, update, remove, get, list, pods, impact],
};
