/** The router's route table. It covers all namespaces, and the first match wins. */

/** @import { HttpTrigger, Ref } from "./types.js" */

/** @param {Ref} fn */
export const functionUrl = ({ namespace, name }) =>
  namespace === "default" ? `/fission-function/${name}` : `/fission-function/${namespace}/${name}`;

/** @param {string} path @param {string} prefix */
export const isUnder = (path, prefix) => path === prefix || path.startsWith(prefix.replace(/\/?$/, "/"));

/** @param {HttpTrigger} trigger */
export const methodsOf = ({ spec }) => [spec.method || [], spec.methods ?? []].flat();

/** @param {HttpTrigger} trigger */
const rankOf = ({ spec }) => (spec.host ? 0 : 2) + (spec.prefix ? 1 : 0);

/** @param {HttpTrigger} trigger */
const precedenceOf = ({ metadata }) => `${metadata.creationTimestamp} ${metadata.namespace}/${metadata.name}`;

/** @param {HttpTrigger} trigger */
const claimOf = (trigger) =>
  [rankOf(trigger), trigger.spec.host, trigger.spec.prefix || trigger.spec.relativeurl].join();

/** Returns the triggers in order of precedence, except shadowed ones. @param {HttpTrigger[]} triggers */
export function admitted(triggers) {
  const ordered = triggers.toSorted(
    (a, b) =>
      rankOf(a) - rankOf(b) ||
      (b.spec.prefix ?? "").length - (a.spec.prefix ?? "").length ||
      (precedenceOf(a) < precedenceOf(b) ? -1 : 1),
  );
  /** @type {(a: HttpTrigger, b: HttpTrigger) => boolean} */
  const clash = (a, b) =>
    claimOf(a) === claimOf(b) && methodsOf(a).some((each) => methodsOf(b).includes(each));
  return ordered.filter((trigger, index) => !ordered.slice(0, index).some((other) => clash(trigger, other)));
}

/** @param {HttpTrigger} trigger @param {string | undefined} host @param {string} path */
export function matches({ spec }, host, path) {
  if (spec.host && spec.host !== host) return false;
  if (spec.prefix) return isUnder(path, spec.prefix);
  const [wanted, given] = [(spec.relativeurl ?? "").split("/"), path.split("/")];
  const fits = wanted.every((part, index) => (/^{.*}$/.test(part) ? given[index] : part === given[index]));
  return fits && wanted.length === given.length;
}
