import { z } from "zod";
import { dnsLabel, optionalLabel, rules } from "./fields.ts";

export const tenantSpec = z.object({
  namespace: dnsLabel("The namespace to serve.").meta(
    rules(["self == oldSelf", "namespace cannot be changed; create another FissionTenant"]),
  ),
  functionNamespace: optionalLabel("Where the tenant's function pods run. Defaults to its namespace."),
  builderNamespace: optionalLabel("Where the tenant's builder pods run. Defaults to its namespace."),
});
