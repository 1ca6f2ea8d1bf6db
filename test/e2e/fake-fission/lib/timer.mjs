/** Fires time triggers. It supports only schedules such as "@every 2s". */

import { derivedKeys } from "./auth.mjs";
import { sendWithRetry, RETRY_POLICIES, succeeded } from "./http.mjs";
import { ownNamespace, setStatus } from "./kube.mjs";
import { listInServedNamespaces } from "./namespaces.mjs";
import { every, once, report } from "./process.mjs";
import { functionUrl } from "./routes.mjs";

const [key] = derivedKeys("router-internal");
/** @type {Map<string, number>} */
const dueAt = new Map();

void every(250, async () => {
  for (const trigger of await listInServedNamespaces("timetriggers")) {
    const {
      metadata: { uid, name, namespace, generation },
      spec,
    } = trigger;
    const seconds = Number(/^@every (\d+)s$/.exec(spec.cron)?.[1]);
    /** @type {[boolean, string]} */
    const condition = seconds ? [true, "CronRegistered"] : [false, "InvalidCron"];
    once([uid, generation], () =>
      setStatus("timetriggers", trigger, { Scheduled: condition, Ready: condition }),
    );
    if (!seconds || (dueAt.get(uid) ?? 0) > Date.now()) continue;
    dueAt.set(uid, Date.now() + seconds * 1000);
    const path = functionUrl({ namespace, name: spec.functionref.name }) + (spec.subpath ?? "/");
    const options = { key, method: spec.method || "POST", headers: { "x-fission-timer-name": name } };
    await sendWithRetry(RETRY_POLICIES.event, `http://router-internal.${ownNamespace}:8889${path}`, options)
      .then(succeeded)
      .catch(report);
  }
});
