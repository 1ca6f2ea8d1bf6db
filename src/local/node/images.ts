/** Maps a container's image to a local command, because the embedded cluster has no container runtime. */

import { homedir } from "node:os";
import { basename, delimiter, dirname, join } from "node:path";
import type { Container } from "kubernetes-types/core/v1.js";
import { Path, Port } from "../../api/names.ts";
import { RUNTIME_NAMES, RUNTIME_VARIABLE, RuntimeCommand, type RuntimeName } from "../../api/runtimes.ts";
import { messageOf } from "../../base/errors.ts";
import { LOOPBACK, type PortMap } from "../../kube/address-resolver.ts";
import { packaged } from "../paths.ts";
import { ContainerWaitingError, type NodeContext } from "./context.ts";
import { WORKERS_VARIABLE } from "../../api/worker-protocol.ts";

export const CLADDING_IMAGE = "cladding";

export interface ContainerProgram {
  command: string[];
  /** Whether the program runs users' code, which expects its volumes at their mount paths. */
  isRuntime: boolean;
  env?: NodeJS.ProcessEnv;
}

const CLADDING_COMMANDS = new Map([
  ["clad", "dist/pod-main.cjs"],
  ["clad-fetcher", "dist/fetcher.cjs"],
]);

/** Returns an image's name without its registry, path, tag and digest. */
function imageName(image: string): string {
  return image.replace(/@.*/, "").split("/").pop()?.replace(/:.*/, "") ?? "";
}

/**
 * Returns the language of a Fission runtime or builder image. Old and new names match, with any registry and
 * tag.
 */
function languageOf(image: string, role: "env" | "builder"): RuntimeName | undefined {
  const [, language, found] =
    /^(node|python|binary)(?:js|3)?-(env|builder)(?:-.+)?$/.exec(imageName(image)) ?? [];
  return found === role ? (language as RuntimeName) : undefined;
}

/** Returns which of Cladding's runtimes is run in place of an image. */
export function runtimeFor(image: string): RuntimeName | undefined {
  return languageOf(image, "env");
}

/** Returns the variables to unset for a program that runs in place of Fission's image, which would ignore them. */
export function unsetVariablesOf({ image = "" }: Container): NodeJS.ProcessEnv {
  return /(^|\/)fission\//.test(image) && languageOf(image, "builder")
    ? { [RUNTIME_VARIABLE]: undefined }
    : {};
}

export async function programFor(
  { image = "", command = [], args = [], env = [] }: Container,
  node: NodeContext,
): Promise<ContainerProgram> {
  const [name = "", ...rest] = [...command, ...args];
  const script = imageName(image) === CLADDING_IMAGE && CLADDING_COMMANDS.get(name);
  if (script) return { command: [process.execPath, packaged(script), ...rest], isRuntime: false };

  if (["node", "python"].includes(imageName(image)))
    return interpreterProgram(imageName(image), [...command, ...args], node);

  const builtIn = RUNTIME_NAMES.find((each) =>
    env.some((variable) => variable.name === RUNTIME_VARIABLE && variable.value === each),
  );
  const recipe = basename(name) === RuntimeCommand.builder ? builtIn : languageOf(image, "builder");
  if (recipe) return builderProgram(recipe, node);

  const hasWorkers = env.some((variable) => variable.name === WORKERS_VARIABLE);
  const supervisor = hasWorkers ? [process.execPath, packaged("dist/supervisor.js")] : [];
  switch (basename(name) === RuntimeCommand.runtime ? builtIn : runtimeFor(image)) {
    case "node":
      return {
        command: [...supervisor, process.execPath, packaged("dist/node-runtime.js")],
        isRuntime: true,
      };
    case "binary":
      return {
        command: [process.execPath, packaged("dist/binary-runtime.js")],
        isRuntime: true,
        env: builtIn && {
          PATH: [packaged("runtimes/binary/bin"), process.env.PATH].join(delimiter),
          CLADDING_NODE: process.execPath,
        },
      };
    case "python":
      return {
        command: [...supervisor, await pythonOf(node), "-u", packaged("runtimes/python/server.py")],
        isRuntime: true,
      };
    case undefined:
      throw new ContainerWaitingError(
        "ErrImagePull",
        "The embedded cluster has no container runtime. Use --runtime node, python or binary, or Fission's node-env, " +
          "python-env or binary-env, which it runs as processes, or install Cladding on a real cluster.",
      );
  }
}

async function builderProgram(recipe: RuntimeName, node: NodeContext): Promise<ContainerProgram> {
  // Use Cladding's virtual environment, because the system's Python may not have pip.
  const tools = recipe === "python" ? [packaged("runtimes/builder/bin"), dirname(await pythonOf(node))] : [];
  return {
    command: [process.execPath, packaged("dist/builder.js")],
    isRuntime: true,
    env: {
      ...packageManagerEnv(),
      BUILDER_RECIPE: recipe,
      PATH: [...tools, process.env.PATH].join(delimiter),
    },
  };
}

/** Returns the program for a plain `node` or `python` image, which runs on this machine's interpreter. */
async function interpreterProgram(
  language: string,
  [name = "", ...rest]: string[],
  node: NodeContext,
): Promise<ContainerProgram> {
  if (!name)
    throw new ContainerWaitingError(
      "CreateContainerConfigError",
      `The image ${language} needs a command to run.`,
    );
  const interpreter = language === "node" ? process.execPath : await pythonOf(node);
  const isInterpreter = /^(node|python[\d.]*)$/.test(basename(name));
  const command = name.startsWith("-") ? [interpreter, name] : [isInterpreter ? interpreter : name];
  const PATH = [dirname(interpreter), process.env.PATH].join(delimiter);
  return { command: [...command, ...rest], isRuntime: true, env: { PATH, PYTHONUNBUFFERED: "1" } };
}

function pythonOf(node: NodeContext): Promise<string> {
  return node.python.interpreter().catch((error: unknown) => {
    throw new ContainerWaitingError("CreateContainerError", messageOf(error));
  });
}

/**
 * Returns the user's npm, pip and proxy settings, so that a build reaches the same registries as the user
 * does.
 */
function packageManagerEnv(): NodeJS.ProcessEnv {
  const settings = Object.entries(process.env).filter(([name]) =>
    /^(npm_config_(registry|cafile)$|pip_)|_proxy$/i.test(name),
  );
  return { ...Object.fromEntries(settings), NPM_CONFIG_USERCONFIG: join(homedir(), ".npmrc") };
}

/** Returns the addresses and folders for a runtime or builder. `root` is the folder that acts as `/`. */
export function runtimeEnv(ports: PortMap, root: string): Record<string, string> {
  return {
    RUNTIME_HOST: LOOPBACK,
    RUNTIME_PORT: String(ports[Port.runtime] ?? 0),
    BUILDER_PORT: String(ports[Port.builder] ?? 0),
    PACKAGES_DIR: join(root, Path.packages),
    USERFUNC_DIR: join(root, Path.code),
    SECRETS_DIR: join(root, Path.secrets),
    CONFIGS_DIR: join(root, Path.configMaps),
  };
}
