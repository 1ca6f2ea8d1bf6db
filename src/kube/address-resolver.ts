/**
 * Turns the ports of pods and Services into addresses. This is the only code that differs between a real
 * cluster and the embedded one.
 */

import { isIPv6 } from "node:net";
import type { Pod } from "kubernetes-types/core/v1.js";
import type { Address } from "../base/http-server.ts";
import type { Ref } from "./objects.ts";

export interface AddressResolver {
  /** Returns the address to listen on for one of this pod's ports. */
  bind(port: number): Address;
  /** Returns the origin of another container in this pod. */
  sibling(port: number): string;
  /**
   * Returns the origin of a pod, once it has an IP. It reads only the pod's status, which a tenant cannot
   * write.
   */
  pod(pod: Pod, port: number): string | undefined;
  /** The same for a port that a process in the pod has chosen, and that the pod does not declare. */
  chosenPort(pod: Pod, port: number): string | undefined;
  service(service: Ref, port: number): string;
}

export const clusterResolver: AddressResolver = {
  bind: (port) => ({ port }),
  sibling: (port) => `http://127.0.0.1:${port}`,
  pod({ spec, status }, port) {
    const ip = status?.podIP;
    // A host-network pod reports its node's address, where any other program may be listening.
    if (!ip || spec?.hostNetwork) return undefined;
    return `http://${isIPv6(ip) ? `[${ip}]` : ip}:${port}`;
  },
  chosenPort: (pod, port) => clusterResolver.pod(pod, port),
  service: ({ namespace, name }, port) => `http://${name}.${namespace}:${port}`,
};

/**
 * Maps a declared port (`8888`) or Service (`storagesvc.cladding:80`) to a real port on the loopback
 * interface.
 */
export type PortMap = Record<string, number>;

/** The env variable that holds a `PortMap` as JSON, on a node whose pods all share one loopback interface. */
export const PORT_MAP_VARIABLE = "CLADDING_PORT_MAP";

/** The pod condition in which such a node publishes each pod's `PortMap`. */
export const PORT_MAP_CONDITION = "cladding.dev/PortsMapped";

export const LOOPBACK = "127.0.0.1";

export function serviceKey({ namespace, name }: Ref, port: number): string {
  return `${name}.${namespace}:${port}`;
}

export function loopbackResolver(ports: PortMap): AddressResolver {
  const mapped = (key: string | number) => {
    const port = ports[key];
    if (port === undefined) throw new Error(`${PORT_MAP_VARIABLE} has no entry for ${key}`);
    return port;
  };
  return {
    bind: (port) => ({ host: LOOPBACK, port: mapped(port) }),
    sibling: (port) => `http://${LOOPBACK}:${mapped(port)}`,
    pod({ status }, port) {
      const published = status?.conditions?.find(({ type }) => type === PORT_MAP_CONDITION)?.message;
      const real = published && (JSON.parse(published) as PortMap)[port];
      return real ? `http://${LOOPBACK}:${real}` : undefined;
    },
    chosenPort: (_, port) => `http://${LOOPBACK}:${port}`,
    service: (service, port) => `http://${LOOPBACK}:${mapped(serviceKey(service, port))}`,
  };
}

export function resolverFromEnvironment(): AddressResolver {
  const ports = process.env[PORT_MAP_VARIABLE];
  return ports ? loopbackResolver(JSON.parse(ports) as PortMap) : clusterResolver;
}
