/** The `clad function` commands for functions that run the user's own container image. */

import { executorTypeOf } from "../../../api/defaults.ts";
import { Functions, type Fn } from "../../../api/kinds.ts";
import { Port } from "../../../api/names.ts";
import { UserError } from "../../../base/errors.ts";
import { action, integer, port as portFlag, required, text, type Values } from "../../framework/flags.ts";
import { assignGiven } from "../../resources/common-flags.ts";
import { createAndWait, mustGet, specWriterFor, SPEC, TO_SPEC, updateAndWait } from "../../resources/crud.ts";
import { checkedName } from "../../framework/context.ts";
import { applySettings, COMMON } from "./flags.ts";
import { finishDeploy } from "../../versions/deploy.ts";
import { prepareUpdate } from "./save.ts";
import { requireVariablesFit } from "./variable-flags.ts";

const SETTINGS = {
  image: text("the image to run"),
  port: portFlag("the port on which the container serves HTTP (default 8888)"),
  command: text("the command to run in place of the image's entry point; it is split at spaces"),
  args: text("the arguments to use in place of the image's; they are split at spaces"),
  graceperiod: integer("seconds that a terminating pod may keep serving requests (default 360)", "period"),
  imagepullsecret: text("the Secret with credentials for pulling the image"),
  ...COMMON,
};

function applyContainer(fn: Fn, flags: Values<typeof SETTINGS>): void {
  const { podspec } = fn.spec;
  const container = podspec?.containers?.find(({ name }) => name === flags.name) ?? podspec?.containers?.[0];
  if (executorTypeOf(fn) !== "container" || !podspec || !container)
    throw new UserError(`Function "${flags.name}" does not run an image of its own. Use "clad fn update".`);
  const { port, imagepullsecret } = flags;

  const split = (line?: string) => line?.split(" ").filter(Boolean);
  const [first, ...others] = container.ports ?? [];
  applySettings(fn, flags);
  assignGiven(container, {
    image: flags.image,
    command: split(flags.command),
    args: split(flags.args),
    ports: port ? [{ name: "http-env", ...first, containerPort: port }, ...others] : undefined,
  });
  assignGiven(podspec, {
    terminationGracePeriodSeconds: flags.graceperiod,
    imagePullSecrets: imagepullsecret ? [{ name: imagepullsecret }] : undefined,
  });
}

export const runContainer = action({
  names: ["run-container", "runc"],
  summary: "create a function from an image that serves HTTP",
  flags: { ...SETTINGS, image: required(SETTINGS.image), ...SPEC },
  async run(flags, session) {
    const build = (namespace: string) => {
      const name = checkedName(flags.name, "name");
      const fn: Fn = {
        metadata: { name, namespace },
        spec: {
          environment: {},
          package: {},
          InvokeStrategy: { StrategyType: "execution", ExecutionStrategy: { ExecutorType: "container" } },
          functionTimeout: 60,
          idletimeout: 120,
          versioning: { mode: "auto" },
          podspec: { containers: [{ name }], terminationGracePeriodSeconds: 360 },
        },
      };
      applyContainer(fn, { ...flags, port: flags.port ?? Port.runtime });
      return fn;
    };
    if (!flags.spec && !flags.dry) {
      const { kube, namespace } = await session.connect();
      await requireVariablesFit(kube, build(namespace));
    }
    await createAndWait(Functions, flags, session, {
      build,
      wait: ({ kube }, fn) => finishDeploy(kube, [fn], []),
    });
  },
});

export const updateContainer = action({
  names: ["update-container", "updatec"],
  summary: "change a function that runs an image",
  flags: { ...SETTINGS, ...TO_SPEC },
  async run(flags, session) {
    const writer = await specWriterFor(flags, session);
    if (writer) {
      applyContainer(writer.get(Functions, flags.name), flags);
      return writer.save();
    }
    const connection = await session.connect();
    const current = await mustGet(connection, Functions, flags.name);
    const wanted = structuredClone(current);
    applyContainer(wanted, flags);
    await prepareUpdate(connection.kube, current, wanted);
    await updateAndWait(Functions, flags, session, {
      edit: (fn) => applyContainer(fn, flags),
      wait: ({ kube }, fn) => finishDeploy(kube, [fn], [current]),
    });
  },
});

export const runLocal = action({
  names: ["run-local", "runl"],
  summary: 'not supported; use "clad dev", which needs no Docker',
  flags: {},
  takesAnything: true,
  run() {
    throw new UserError(
      'clad does not run functions in Docker. Run "clad dev --name NAME --env node --code FILE", which deploys again on every save. ' +
        'Without a kubeconfig, it starts a whole cluster on this machine, as "clad local up" does.',
    );
  },
});
