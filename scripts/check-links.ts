// Prints the broken links in the manual and the source, and fails if there are any.
import { findBrokenLinks } from "./links.ts";

for (const message of findBrokenLinks(".")) {
  console.error(message);
  process.exitCode = 1;
}
