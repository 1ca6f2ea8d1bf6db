/** Functions that are an image of the user's own. */
import { executorTypeOf } from "../../../api/defaults.ts";
import { Functions, type Fn } from "../../../api/kinds.ts";
import { Port } from "../../../api/names.ts";
import { UserError } from "../../../base/errors.ts";
import { action, integer, port as portFlag, required, text, type Values } from "../../framework/flags.ts";
import { requireLoaded } from "../../client/load-check.ts";
import {
  assignGiven,
  createObject,
  draftFor,
  requireTenant,
  SPEC,
  TO_SPEC,
  updateObject,
} from "../../resources/crud.ts";
import { checkedName } from "../../framework/context.ts";
import { applySettings, COMMON } from "./flags.ts";

const SETTINGS = {
  image: text("the image to run"),
  port: portFlag("the port that it serves HTTP on (default 8888)"),
  command: text("replaces the image's entry point; split at spaces"),
  args: text("replaces the image's arguments; split at spaces"),
  graceperiod: integer("seconds that a stopping pod may go on answering (default 360)", "period"),
  imagepullsecret: text("the Secret to pull the image with"),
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
    const draft = await draftFor(flags, session);
    const { namespace } = draft ?? (await session.connect());
    const name = checkedName(flags.name, "name");
    const fn: Fn = {
      metadata: { name, namespace },
      spec: {
        environment: {},
        package: {},
        InvokeStrategy: { StrategyType: "execution", ExecutionStrategy: { ExecutorType: "container" } },
        functionTimeout: 60,
        idletimeout: 120,
        podspec: { containers: [{ name }], terminationGracePeriodSeconds: 360 },
      },
    };
    applyContainer(fn, { ...flags, port: flags.port ?? Port.runtime });
    if (draft) return draft.add(Functions, fn).save();

    const connection = await session.connect();
    await requireTenant(connection);
    const created = await createObject(connection, Functions, fn);
    if (!flags.nowait) await requireLoaded(connection.kube, [created]);
  },
});

export const updateContainer = action({
  names: ["update-container", "updatec"],
  summary: "change a function that runs an image",
  flags: { ...SETTINGS, ...TO_SPEC },
  async run(flags, session) {
    const draft = await draftFor(flags, session);
    if (draft) {
      applyContainer(draft.get(Functions, flags.name), flags);
      return draft.save();
    }
    const connection = await session.connect();
    const updated = await updateObject(connection, Functions, flags.name, (fn) => applyContainer(fn, flags));
    if (!flags.nowait) await requireLoaded(connection.kube, [updated]);
  },
});

export const runLocal = action({
  names: ["run-local", "runl"],
  summary: 'not offered: use "clad local up", which needs no Docker',
  flags: {},
  takesAnything: true,
  run() {
    throw new UserError(
      'clad does not run functions in Docker. "clad local up" starts a whole cluster on this machine without it. ' +
        'Deploy there with "clad fn create", or with "clad spec apply --watch" to follow your edits.',
    );
  },
});
