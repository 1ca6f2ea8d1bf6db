// Knows one form of schedule: "@every 2s".
import { derivedKeys } from "./auth.mjs";
import { insist, PATIENCE, succeeded } from "./http.mjs";
import { ownNamespace, setStatus } from "./kube.mjs";
import { everywhere } from "./namespaces.mjs";
import { every, once, report } from "./process.mjs";
import { functionUrl } from "./routes.mjs";

const [key] = derivedKeys("router-internal");
/** @type {Map<string, number>} */
const dueAt = new Map();

void every(250, async () => {
  for (const trigger of await everywhere("timetriggers")) {
    const {
      metadata: { uid, name, namespace, generation },
      spec,
    } = trigger;
    const seconds = Number(/^@every (\d+)s$/.exec(spec.cron)?.[1]);
    /** @type {[boolean, string]} */
    const verdict = seconds ? [true, "CronRegistered"] : [false, "InvalidCron"];
    once([uid, generation], () => setStatus("timetriggers", trigger, { Scheduled: verdict, Ready: verdict }));
    if (!seconds || (dueAt.get(uid) ?? 0) > Date.now()) continue;
    dueAt.set(uid, Date.now() + seconds * 1000);
    const path = functionUrl({ namespace, name: spec.functionref.name }) + (spec.subpath ?? "/");
    const call = { key, method: spec.method || "POST", headers: { "x-fission-timer-name": name } };
    await insist(PATIENCE.event, `http://router-internal.${ownNamespace}:8889${path}`, call)
      .then(succeeded)
      .catch(report);
  }
});
