/** A program that serves the backend given as JSON, without authentication, and prints its port. */

import type { StorageSettings } from "../../../src/storage/storage.ts";
import { serveStorage } from "./service.ts";

const backend = JSON.parse(process.argv[2] ?? "") as StorageSettings["backend"];
console.log(`port ${(await serveStorage(backend, { keys: undefined })).port}.`);
