/** Declares two of undici's modules. The package's index would also load fetch, WebSocket and caches: most of its code. */

declare module "undici/lib/dispatcher/pool.js" {
  import { Pool } from "undici";
  /** Of the methods that send a request, this class has only `dispatch`. The index adds the others. */
  export default Pool;
}

declare module "undici/lib/api/api-request.js" {
  import type { Dispatcher } from "undici";
  export default function request(
    this: Dispatcher,
    options: Dispatcher.RequestOptions,
  ): Promise<Dispatcher.ResponseData>;
}
