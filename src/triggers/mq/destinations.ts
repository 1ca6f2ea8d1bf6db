/**
 * Decides which addresses a tenant's triggers may connect to. The `triggers` pod can reach much that the
 * tenant's own pods cannot.
 */

import { brokerEntry } from "../../api/queues.ts";
import { canonicalAddress, hostAndPort, inRanges, isLoopback } from "../../base/addresses.ts";
import { UserError } from "../../base/errors.ts";
import { namespaceOf } from "../../kube/objects.ts";
import type { Destination, Dial, QueueSubscription } from "./worker/protocol.ts";
import { ClusterAddresses, type AddressContext } from "./cluster-addresses.ts";

export class BrokerNotAllowed extends UserError {}

export interface DialContext {
  tenant: string;
  subscription: Pick<QueueSubscription, "type" | "servers" | "isOnSharedBrokers">;
  /** Aborts when the trigger's run ends. */
  signal: AbortSignal;
}

/** The destinations to connect to, or the reason for a rejection. The reason ends a sentence about the address. */
type AddressDecision = Destination[] | string;

const MAX_ENDPOINTS = 32;

export class Destinations {
  readonly #context: AddressContext;
  readonly #isBlocked: (address: string) => boolean;
  readonly #cluster: ClusterAddresses;

  constructor(context: AddressContext, blockedRanges: string[]) {
    this.#context = context;
    this.#isBlocked = inRanges(blockedRanges);
    this.#cluster = new ClusterAddresses(context);
  }

  /**
   * Returns one or more addresses to connect to in place of the requested ones. Throws `BrokerNotAllowed` if
   * none is allowed.
   */
  async permit(dialContext: DialContext, { host, port, addresses }: Dial): Promise<Destination[]> {
    const { tenant, subscription } = dialContext;
    const granted = this.#context.tenants.get(tenant)?.allow.brokers ?? [];
    const isGranted = (entry: string) => granted.some((each) => each.toLowerCase() === entry);
    const named = subscription.servers.map((server) => brokerEntry(subscription.type, server));
    const asked = addresses
      .flatMap((each) => canonicalAddress(each) ?? [])
      .map((address) => ({ address, port }));
    // A broker can advertise other brokers. It is not known which server advertised this one, so all must be
    // granted.
    const isTrusted =
      subscription.isOnSharedBrokers || named.every(isGranted) || isGranted(hostAndPort(host, port));

    if (isTrusted && asked.length > 0) return asked;
    const inGrantedRange = inRanges(granted);
    const decision = await checkAll(asked, (each) => this.#checkAddress(dialContext, each, inGrantedRange));
    const dialled = hostAndPort(host, port);
    if (typeof decision !== "string") {
      if (decision.length > 0) return decision;
      throw new Error(`${dialled} has no ready endpoint. Check the broker's pods, and the Service's port.`);
    }
    const subject = named.includes(dialled) ? dialled : `${dialled}, which ${named.join(" or ")} leads to,`;
    const entries = [...new Set([...granted, ...named])].join(",");
    throw new BrokerNotAllowed(
      `${subject} ${decision}. An administrator can allow it with "clad tenant enable -n ${tenant} --allow-brokers ${entries}".`,
    );
  }

  async #checkAddress(
    dialContext: DialContext,
    destination: Destination,
    inGrantedRange: (address: string) => boolean,
    isEndpoint = false,
  ): Promise<AddressDecision> {
    const { controlPlane, tenants } = this.#context;
    const { address, port } = destination;
    if (inGrantedRange(address)) return [destination];
    if (isLoopback(address)) return "is a loopback address";
    if (this.#isBlocked(address)) return "is in a blocked range";

    if (!isEndpoint) await this.#cluster.whenSynced(dialContext.tenant, dialContext.signal);
    const { pods, services } = this.#cluster.at(destination);
    const namespaces = [...pods, ...services].map(namespaceOf);
    if (namespaces.includes(controlPlane)) return "is in Cladding's own namespace";
    if (namespaces.some((namespace) => tenants.tenantOf(namespace) !== dialContext.tenant))
      return "belongs to another tenant";
    const [service] = services;
    if (!service) return [destination];
    if (isEndpoint) return "is another Service";

    // A tenant can change its Service's endpoints at any time, so the client connects directly to the checked
    // endpoints.
    const endpoints = this.#cluster.endpointsOf(service, port).slice(0, MAX_ENDPOINTS);
    const check = (endpoint: Destination) => this.#checkAddress(dialContext, endpoint, inGrantedRange, true);
    const decision = await checkAll(endpoints, check);
    return typeof decision === "string" ? `is a Service whose endpoint ${decision}` : decision;
  }
}

/** Returns all destinations that `check` permits. If there are none, it returns the first reason for a rejection. */
async function checkAll(destinations: Destination[], check: (each: Destination) => Promise<AddressDecision>) {
  const decisions: AddressDecision[] = [];
  for (const each of destinations) decisions.push(await check(each));
  const permitted = decisions.flatMap((decision) => (typeof decision === "string" ? [] : decision));
  const rejection = decisions.find((decision) => typeof decision === "string");
  return permitted.length === 0 && rejection ? rejection : permitted;
}
