/** The package's index would bring fetch, WebSocket and caches with it, which are most of its code. */
declare module "undici/lib/dispatcher/pool.js" {
  import { Pool } from "undici";
  export default Pool;
}
