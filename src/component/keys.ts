/** Gives a component its signing keys, and reports them on its health port. */

import type { IncomingMessage } from "node:http";
import type { Identities } from "../api/identities.ts";
import {
  acceptedEpochs,
  EPOCH_RECORDS,
  KEY_STATUS_PATH,
  KEYS_PATH,
  type EpochRecord,
  type KeyReport,
} from "../api/key-rotation.ts";
import { Ledger, type LedgerOptions } from "../api/ledger.ts";
import { isDnsLabel, type Component } from "../api/names.ts";
import { componentKeyIds, masterKeyring, type KeyringOptions, type MasterKeyring } from "../auth/keyring.ts";
import { requiringMetricsToken } from "../auth/metrics-token.ts";
import { authFailures, unverifiedRequests } from "../auth/metrics.ts";
import { verifiedBody } from "../auth/verify.ts";
import { HttpError, sendJson, type Handler } from "../base/http-server.ts";
import type { Metrics } from "../base/metrics.ts";
import type { RunningComponent } from "./context.ts";
import { queryParameter } from "./health-routes.ts";

export interface KeySource extends Pick<KeyringOptions, "unsignedUntil"> {
  /** The directory in which the master key's Secret is mounted. */
  dir: string;
}

/**
 * Derives a component's keys from the mounted master key, and from each tenant's identity and key epochs in
 * the ledger.
 */
export class ComponentKeys {
  /** Absent only when internal authentication is off. */
  readonly keyring: MasterKeyring | undefined;
  readonly epochs: Ledger<EpochRecord>;

  constructor(options: LedgerOptions, source: KeySource | undefined, identities: () => Identities) {
    this.epochs = new Ledger(options, EPOCH_RECORDS);
    this.keyring =
      source &&
      masterKeyring(source.dir, {
        epochsOf: (tenant, master) => acceptedEpochs(this.epochs.read(tenant)?.[master]),
        scopeOf: (tenant) => identities().of(tenant).keyScope(tenant),
        unsignedUntil: source.unsignedUntil,
      });
  }

  get acceptsUnsigned(): boolean {
    return !this.keyring || Boolean(this.keyring("executor").acceptsUnsigned);
  }

  /**
   * Returns the routes for the health port. A key rotation advances only when every component reports the new
   * keys here.
   */
  routes(running: () => RunningComponent | undefined): Record<string, Handler> {
    const keys = this.keyring;
    return {
      [`GET ${KEYS_PATH}`]: requiringMetricsToken((request, response) => {
        if (!this.epochs.isSynced)
          throw new HttpError(503, "This process has not read the ledger yet. Try again.");
        sendJson(response, 200, {
          keys: keys ? componentKeyIds(keys, requestedTenant(request)) : [],
          acceptsUnsigned: this.acceptsUnsigned,
        } satisfies KeyReport);
      }),
      // This route needs a signature, because it lists every tenant's pods and sends a request to each of
      // them.
      [`GET ${KEY_STATUS_PATH}`]: async (request, response) => {
        await verifiedBody(request, keys?.("executor"));
        const status = await running()?.keyStatus?.(requestedTenant(request));
        if (!status)
          throw new HttpError(503, "Only a tenant controller that is ready reports the key status.");
        sendJson(response, 200, status);
      },
    };
  }

  registerMetrics(metrics: Metrics, component: Component): void {
    const service = component === "router" ? "router-internal" : component;
    metrics.counter(
      "cladding_auth_failures_total",
      "Requests that a service rejected because the signature was missing, expired or wrong.",
      () => authFailures.samples(service, ["unsigned", "stale", "bad_signature"]),
      ["service", "reason"],
    );
    metrics.counter(
      "cladding_auth_unverified_total",
      "Requests that a service accepted without checking a signature.",
      () => unverifiedRequests.samples(service, ["auth_off", "accept_unsigned"]),
      ["service", "reason"],
    );
    metrics.gauge(
      "cladding_accepting_unsigned",
      "1 while this component accepts requests with no signature.",
      () => Number(this.acceptsUnsigned),
    );
  }
}

function requestedTenant(request: IncomingMessage): string | undefined {
  const tenant = queryParameter(request, "tenant");
  if (tenant === undefined || isDnsLabel(tenant)) return tenant;
  throw new HttpError(400, "?tenant= must be the name of a namespace.");
}
