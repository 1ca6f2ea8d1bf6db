/** The container settings of the built-in runtimes and their builders. */

import type { Container } from "kubernetes-types/core/v1.js";
import type { Environment } from "../kinds.ts";
import { Annotation } from "../names.ts";
import { builtInRuntimeOf, RUNTIME_VARIABLE, RuntimeCommand } from "../runtimes.ts";
import { RESTRICTED, type PodSettings } from "./fetcher.ts";

/**
 * The executor's setting for the install's Python image. A container that runs this image has the variable too,
 * which distinguishes it from a container that runs the Environment's own image.
 */
export const PYTHON_IMAGE_VARIABLE = "CLADDING_PYTHON_IMAGE";

/**
 * Returns the fields that make a container run the Environment's built-in runtime or its builder, or
 * `undefined` if the Environment has none. An image that is given with the name extends Cladding's image.
 */
export function builtInContainer(
  env: Environment,
  role: keyof typeof RuntimeCommand,
  settings: PodSettings,
): Required<Pick<Container, "image" | "command" | "env" | "securityContext">> | undefined {
  const name = builtInRuntimeOf(env);
  if (!name) return undefined;
  const { image } = env.spec.runtime;
  const pythonImage = name === "python" && !image && settings.pythonImage;
  return {
    image: image || pythonImage || settings.fetcherImage,
    // The path is absolute, because an Environment can set PATH.
    command: [`/usr/local/bin/${RuntimeCommand[role]}`],
    env: [
      { name: RUNTIME_VARIABLE, value: name },
      ...(pythonImage ? [{ name: PYTHON_IMAGE_VARIABLE, value: pythonImage }] : []),
    ],
    securityContext: RESTRICTED,
  };
}

/** Returns the annotation by which routers recognize a pod of a built-in runtime. */
export function runtimeAnnotation(env: Environment | undefined): Record<string, string> {
  const name = builtInRuntimeOf(env);
  return name ? { [Annotation.runtime]: name } : {};
}
