/**
 * Declares undici's `Pool` module. The package's index would also load fetch, WebSocket and caches: most of
 * its code.
 */
declare module "undici/lib/dispatcher/pool.js" {
  import { Pool } from "undici";
  export default Pool;
}
