/** Tests the advice that a pod's failure gets. */

import { expect, test } from "vitest";
import type { FunctionPod } from "../function-pods.ts";
import { Annotation } from "../names.ts";
import { podFailureOf } from "./status.ts";

test.each([
  ["python", "main", "ImagePullBackOff", true],
  ["python", "main", "ErrImageNeverPull", true],
  ["python", "main", "CreateContainerError", false],
  ["python", "sidecar", "ErrImagePull", false],
  ["node", "main", "ErrImagePull", false],
])(
  "in a %s pod, container %s with %s gets the steps for the Python image: %s",
  (runtime, name, reason, hasSteps) => {
    const pod = {
      metadata: { name: "pod", annotations: { [Annotation.runtime]: runtime } },
      spec: { containers: [{ name: "main" }] },
      status: {
        containerStatuses: [{ name, image: "x", state: { waiting: { reason, message: "The cause." } } }],
      },
    } as unknown as FunctionPod;
    const { message } = podFailureOf(pod)!;
    expect(message).toMatch(/^Image x cannot be run\..* The cause\.$/);
    expect(message.includes("pythonImage")).toBe(hasSteps);
  },
);
