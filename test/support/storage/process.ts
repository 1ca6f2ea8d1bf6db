/** A program: serves the place given as JSON, with no signatures, and prints its port. */
import type { StorageSettings } from "../../../src/storage/storage.ts";
import { serveStorage } from "./service.ts";

const place = JSON.parse(process.argv[2] ?? "") as StorageSettings["place"];
console.log(`port ${(await serveStorage(place, { keys: undefined })).port}.`);
