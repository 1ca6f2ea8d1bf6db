import type { Logger } from "../../base/log.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { PortMap } from "../../kube/address-resolver.ts";
import type { Pki } from "../pki.ts";
import type { FixedPorts, PortBlock } from "../ports.ts";
import type { Python } from "./python.ts";

/** What the node has to run pods with. */
export interface Host {
  kube: KubeClient;
  log: Logger;
  /** The cluster's folder. */
  dir: string;
  pki: Pki;
  ports: FixedPorts;
  block: PortBlock;
  services: PortMap;
  python: Python;
  /** The program's path, if it works on this machine. */
  bubblewrap: string | undefined;
  /** The namespace whose containers' output is also written to `logs/`. */
  logged: string;
}

/** Why a container cannot start yet, in the words that a kubelet would use. */
export class Waiting extends Error {
  readonly reason: string;

  constructor(reason: "ErrImagePull" | "CreateContainerConfigError" | "ContainerCreating", message: string) {
    super(message);
    this.reason = reason;
  }
}
