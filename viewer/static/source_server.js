// The documents of `reheard view`.

const RETRY_MILLISECONDS = 500;
const STOPPED = "The viewer has stopped, so this page is no longer kept up to date.";

export function onServer(token) {
  // The browser was started with a token that soon lapses.
  history.replaceState(history.state, "", `?token=${token}${location.hash}`);

  async function ask(name, params = {}, signal = null) {
    const address = `api/${name}?${new URLSearchParams({ ...params, token })}`;
    const response = await fetch(address, { signal }).catch((error) => {
      throw signal?.aborted ? error : new Error(STOPPED);
    });
    if (!response.ok) throw new Error(await response.text());
    return response;
  }

  async function get(name, params) {
    return (await ask(name, params)).json();
  }

  async function* watch(name, params, signal) {
    let version = "";
    while (!signal.aborted) {
      try {
        const response = await ask(name, { ...params, after: version }, signal);
        tell("");
        if (response.status === 200) {
          version = response.headers.get("x-version");
          yield await response.json();
        }
      } catch (error) {
        if (signal.aborted) return;
        tell(error.message);
        await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
      }
      // A browser has only a few connections to a host, for all its tabs.
      if (document.hidden)
        await new Promise((resolve) =>
          document.addEventListener("visibilitychange", resolve, { once: true }),
        );
    }
  }

  return {
    watchRuns: (signal) => watch("runs", {}, signal),
    watchOutline: (run, signal) => watch("outline", { run }, signal),
    runs: () => get("runs"),
    outline: (run) => get("outline", { run }),
    findings: (run) => get("findings", { run }),
    fingerprints: (run) => get("fingerprints", { run }),
    contents: (run, seqs) => get("contents", { run, calls: seqs.join(",") }),
    search: (text, most) => get("search", { text, most }),
    parser: () => get("parser"),
  };
}

function tell(trouble) {
  document.getElementById("trouble").textContent = trouble;
}
