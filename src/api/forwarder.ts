/**
 * The forwarder's names. The forwarder is a pod that passes connections on to storage and to the router's
 * internal listener. RBAC can limit a port-forward to one pod but not to one port, so members may
 * port-forward only to this pod, which has a fixed name and no other ports.
 */
export const FORWARDER_POD = "cladding-forwarder-0";

export const FORWARDER_COMMAND = "forward-ports";
