// Every view has an address: #/PAGE/KEY/KEY?NAME=VALUE.

export function here() {
  const [path, query] = location.hash.slice(2).split(/\?(.*)/s);
  const [page, ...keys] = path.split("/").map(decoded);
  return { page: page || "runs", keys, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(page, keys = [], params = {}) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  const query = given.length ? `?${new URLSearchParams(given)}` : "";
  return `#/${[page, ...keys].map(encodeURIComponent).join("/")}${query}`;
}

/** Returns the address of this view, with some of its parameters changed. */
export function linkWith(changes) {
  const { page, keys, params } = here();
  return link(page, keys, { ...params, ...changes });
}

export function roundLink(run, thread, round, mark) {
  return link("run", [run], { thread, round, mark });
}

export function go(address) {
  location.hash = address;
}

/** Changes the address without a step in the history, and without drawing the page anew. */
export function amend(changes) {
  history.replaceState(history.state, "", linkWith(changes));
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // typed by hand
  }
}
