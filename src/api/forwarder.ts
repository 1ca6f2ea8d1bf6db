/**
 * The forwarder is a pod that passes connections on to storage and to the router's internal listener. RBAC can confine a
 * port-forward to a pod's name but not to a port, so members get one to this pod, which has a fixed name and no other port.
 */
export const FORWARDER_POD = "cladding-forwarder-0";

export const FORWARDER_COMMAND = "forward-ports";
