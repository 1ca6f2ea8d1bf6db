/** Has the handler of each method of the console's API. All of them use the user's own kubeconfig. */

import type { ConsoleApi } from "../../console/api-types.ts";
import { checkedName, type Connection } from "../framework/context.ts";
import { callView } from "./call.ts";
import {
  asyncCallsView,
  functionView,
  logView,
  redrive,
  rollBackTo,
  versionsView,
} from "./function-views.ts";
import { Inventory } from "./inventory.ts";
import { linksView } from "./links-view.ts";
import { overviewOf, search } from "./overview.ts";
import { auditView, usageView } from "./report-views.ts";
import { buildView, tenantView } from "./tenant-view.ts";
import { tenantsView } from "./tenants-view.ts";
import { upgradeView } from "./upgrade-view.ts";

type Field<Name extends keyof ConsoleApi> = (name: keyof ConsoleApi[Name]["fields"]) => string;

type ApiHandlers = {
  [Name in keyof ConsoleApi]: (field: Field<Name>) => Promise<ConsoleApi[Name]["response"]>;
};

export function apiHandlers(connection: Connection, signal: AbortSignal): ApiHandlers {
  const { kube } = connection;
  const inventory = new Inventory(connection, signal);
  const to = (tenant: string) => ({ kube, namespace: checkedName(tenant, "tenant") });
  const ofFunction = (field: (name: "tenant" | "name") => string) =>
    [to(field("tenant")), checkedName(field("name"), "function name")] as const;
  /** A member's reports cover the namespace of the connection. */
  const ownTenant = async () => ((await inventory.tenants()) ? undefined : connection.namespace);
  return {
    overview: async () => overviewOf(kube, await inventory.read()),
    search: async (field) => search(await inventory.read(), field("text")),
    tenants: async (field) =>
      tenantsView(kube, await inventory.read(), field("filter"), Number(field("page")) || 0),
    tenant: async (field) => tenantView(to(field("tenant")), await inventory.read()),
    function: (field) => functionView(...ofFunction(field)),
    versions: (field) => versionsView(...ofFunction(field)),
    log: (field) => logView(...ofFunction(field), field("filter"), Number(field("hours"))),
    asyncCalls: (field) => asyncCallsView(...ofFunction(field), field("state")),
    build: (field) => buildView(to(field("tenant")), field("name")),
    async usage(field) {
      const tenant = field("tenant") || (await ownTenant());
      return usageView(tenant ? to(tenant) : connection, tenant, [
        Number(field("from")),
        Number(field("to")),
      ]);
    },
    audit: async () => auditView(connection, await ownTenant()),
    links: () => linksView(connection),
    upgrade: async () =>
      (await ownTenant())
        ? { absent: "Only cluster administrators see the progress of an upgrade." }
        : upgradeView(connection),
    call(field) {
      const [tenant, name] = ofFunction(field);
      return callView(tenant, {
        name,
        method: field("method"),
        path: field("path"),
        headers: field("headers"),
        body: field("body"),
      });
    },
    rollback: (field) => rollBackTo(...ofFunction(field), field("version")),
    redrive: (field) => redrive(...ofFunction(field), field("id")),
  };
}
