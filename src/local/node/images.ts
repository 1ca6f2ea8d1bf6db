import { homedir } from "node:os";
import { basename, delimiter, dirname, join } from "node:path";
import type { Container } from "kubernetes-types/core/v1.js";
import { Path, Port } from "../../api/names.ts";
import { messageOf } from "../../base/errors.ts";
import { LOOPBACK, type PortMap } from "../../kube/address-resolver.ts";
import { packaged } from "../paths.ts";
import { Waiting, type Host } from "./context.ts";

export const CLADDING_IMAGE = "cladding";

export interface Program {
  command: string[];
  /** A runtime runs users' code, which expects its volumes at their real paths. */
  isRuntime: boolean;
  env?: NodeJS.ProcessEnv;
}

const OUR_COMMANDS = new Map([
  ["clad", "dist/pod-main.cjs"],
  ["clad-fetcher", "dist/fetcher.cjs"],
]);

/** Without its registry, path, tag and digest. */
function nameOf(image: string): string {
  return image.replace(/@.*/, "").split("/").pop()?.replace(/:.*/, "") ?? "";
}

type Language = "node" | "python" | "binary";

/** Fission's names, old and new, from any registry and with any tag. */
function languageOf(image: string, role: "env" | "builder"): Language | undefined {
  const [, language, found] =
    /^(node|python|binary)(?:js|3)?-(env|builder)(?:-.+)?$/.exec(nameOf(image)) ?? [];
  return found === role ? (language as Language) : undefined;
}

/** Which of our runtimes stands in for an image. */
export function runtimeFor(image: string): Language | undefined {
  return languageOf(image, "env");
}

export async function programFor(
  { image = "", command = [], args = [] }: Container,
  host: Host,
): Promise<Program> {
  const [name = "", ...rest] = [...command, ...args];
  const script = nameOf(image) === CLADDING_IMAGE && OUR_COMMANDS.get(name);
  if (script) return { command: [process.execPath, packaged(script), ...rest], isRuntime: false };

  if (["node", "python"].includes(nameOf(image)))
    return plainProgram(nameOf(image), [...command, ...args], host);

  const recipe = languageOf(image, "builder");
  if (recipe) return builderProgram(recipe, host);

  switch (runtimeFor(image)) {
    case "node":
      return { command: [process.execPath, packaged("dist/node-runtime.js")], isRuntime: true };
    case "binary":
      return { command: [process.execPath, packaged("dist/binary-runtime.js")], isRuntime: true };
    case "python":
      return {
        command: [await pythonOf(host), "-u", packaged("runtimes/python/server.py")],
        isRuntime: true,
      };
    case undefined:
      throw new Waiting(
        "ErrImagePull",
        "The embedded cluster has no container runtime. Use ghcr.io/fission/node-env, python-env or binary-env, " +
          "which it runs as processes, or install Cladding on a real cluster.",
      );
  }
}

async function builderProgram(recipe: Language, host: Host): Promise<Program> {
  // Our virtual environment has a pip, which the system's Python may not.
  const tools = recipe === "python" ? [packaged("runtimes/builder/bin"), dirname(await pythonOf(host))] : [];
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

/** A language's own image is its interpreter and little else, so the machine's stands in for it. */
async function plainProgram(language: string, [name = "", ...rest]: string[], host: Host): Promise<Program> {
  if (!name) throw new Waiting("CreateContainerConfigError", `The image ${language} needs a command to run.`);
  const interpreter = language === "node" ? process.execPath : await pythonOf(host);
  const isInterpreter = /^(node|python[\d.]*)$/.test(basename(name));
  const command = name.startsWith("-") ? [interpreter, name] : [isInterpreter ? interpreter : name];
  const PATH = [dirname(interpreter), process.env.PATH].join(delimiter);
  return { command: [...command, ...rest], isRuntime: true, env: { PATH, PYTHONUNBUFFERED: "1" } };
}

function pythonOf(host: Host): Promise<string> {
  return host.python.interpreter().catch((error: unknown) => {
    throw new Waiting("ErrImagePull", messageOf(error));
  });
}

/** A build reaches registries the way that the user's own npm and pip do. */
function packageManagerEnv(): NodeJS.ProcessEnv {
  const settings = Object.entries(process.env).filter(([name]) =>
    /^(npm_config_(registry|cafile)$|pip_)|_proxy$/i.test(name),
  );
  return { ...Object.fromEntries(settings), NPM_CONFIG_USERCONFIG: join(homedir(), ".npmrc") };
}

/** `root` is the folder that stands for `/`. */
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
