// Where the documents come from: the server that sent the page, or a report's own data.

import { inReport } from "source_report";
import { onServer } from "source_server";

const token = document.querySelector("meta[name=token]").content;

/**
 * `watchRuns(signal)` and `watchOutline(run, signal)` yield each version of their document.
 * `runs()`, `findings(run)`, `fingerprints(run)`, `contents(run, seqs)`, `search(text, most)` and
 * `parser()` each give one.
 */
export const source = token ? onServer(token) : inReport();
