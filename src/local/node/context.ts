/** Defines the types that the parts of the embedded node share. */

import type { Logger } from "../../base/log.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { PortMap } from "../../kube/address-resolver.ts";
import type { Pki } from "../pki.ts";
import type { FixedPorts, PortBlock } from "../ports.ts";
import type { Python } from "./python.ts";

/** The clients, ports and programs that the node needs to run pods. */
export interface NodeContext {
  kube: KubeClient;
  log: Logger;
  /** The cluster's folder. */
  dir: string;
  pki: Pki;
  ports: FixedPorts;
  block: PortBlock;
  services: PortMap;
  python: Python;
  /** The path of `bwrap`, if it works on this machine. */
  bubblewrap: string | undefined;
  /** The namespace whose container logs are also written to `logs/`. */
  loggedNamespace: string;
}

/** The reason that a container cannot start yet. It becomes `state.waiting` in the container's status. */
export class ContainerWaitingError extends Error {
  readonly reason: string;

  constructor(
    reason: "ErrImagePull" | "CreateContainerError" | "CreateContainerConfigError" | "ContainerCreating",
    message: string,
  ) {
    super(message);
    this.reason = reason;
  }
}
